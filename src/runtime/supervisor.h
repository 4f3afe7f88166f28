// A process that outlasts the command, for a container that has a record or a deadline. It syncs the record
// while the container is being set up, and completes it before `delete` takes away what it needs.
#pragma once

#include "records/record.h"

namespace runcell::runtime {

struct Supervision {
    const Settings& settings;
    const std::string& id;
    const std::optional<records::Run>& run;
    std::optional<std::chrono::nanoseconds> timeout;
    bool ends_with_command = false;  // If the command is killed, so is the container, and it is deleted.
};

class Supervisor {
public:
    explicit Supervisor(const Supervision& plan);

    const Process& process() const { return child_.process; }

    void await_durable_record() { child_.channel.receive<Done>(); }
    void hand_over(const records::Readiness& ready) const {
        child_.channel.send(ready);
    }  // The deadline counts from here.
    void report_failure(std::string_view reason) const { child_.channel.send_failure(reason); }

private:
    Child child_;
};

}  // namespace runcell::runtime
