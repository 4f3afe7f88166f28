// The process that outlasts the command, outside the container's cgroup. It syncs and completes the record,
// enforces the deadline, stores an exit status that the container cannot, and does the executor's duties.
#pragma once

#include "records/record.h"

namespace runcell::runtime {

struct Supervision {
    const Settings& settings;
    const std::string& id;
    const oci::Spec& spec;
    const executor::Launcher& launcher;
    const std::optional<records::Run>& run;
    std::optional<std::chrono::nanoseconds> timeout;
    bool ends_with_command = false;  // If the command is killed, so is the container, and it is deleted.
    bool records_exit = false;

    bool is_needed() const { return run || timeout || records_exit || launcher.has_duties(); }
};

// The command's handle on it. protocol/supervisor.h has the order of the calls.
class Supervisor {
public:
    explicit Supervisor(const Supervision& plan);

    const Process& process() const { return child_.process; }

    void introduce(const Process& first, const Fd& exit_file) const;
    void hand_duties(const executor::Subject& subject, std::vector<int> descriptors);
    void await_durable_record() { child_.channel.receive<Done>(); }
    void hand_over(const protocol::Readiness& ready) const;
    void report_failure(std::string_view reason) const { child_.channel.send_failure(reason); }

    void await_end_of_work();  // And reaps it, unless it may go on to destroy a VM.

private:
    Child child_;
    bool records_exit_;
    bool has_duties_ = false;
};

// For `delete`, once the container has stopped. It gives up after ten seconds.
void await_end_of_work(const Process& supervisor, const Fd& state_folder);

}  // namespace runcell::runtime
