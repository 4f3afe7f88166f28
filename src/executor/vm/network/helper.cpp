#include "executor/vm/network/helper.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "base/file.h"
#include "base/log.h"
#include "base/signals.h"
#include "base/socket.h"
#include "container/scheduling.h"

namespace runcell::executor::vm {

void MonitorLink::end_vm(const std::string& reason) const try {
    channel_.send(protocol::MonitorRequest(protocol::AbortGuest{reason}));
} catch (const ChannelBroken&) {
    // It has ended already.
}

void NetworkWarnings::add(const std::string& message) {
    constexpr std::size_t limit = 32;
    if (logged_.size() < limit && logged_.insert(message).second) log::warning("network: " + message);
}

Child spawn_helper(const char* name, const Subject& subject, const oci::Process& process,
                   std::vector<int> kept, const std::function<void(Channel& parent, MonitorLink&)>& body) {
    return spawn({.cgroup = subject.cgroup.birth_folder()}, [&](Channel& parent) {
        log::leave_standard_error();
        subject.cgroup.enter();
        container::claim_privileged_limits({.oom_score_adj = process.oom_score_adj});
        check(::setsid(), "start a session");
        ::prctl(PR_SET_NAME, name);
        reset_signals();
        std::signal(SIGPIPE, SIG_IGN);
        replace_standard_streams(open_file("/dev/null", O_RDWR));
        MonitorLink monitor(connect_at(subject.folder, protocol::monitor_socket));
        kept.insert(kept.end(), {monitor.socket().get(), parent.socket().get(), log::descriptor()});
        close_all_except(kept);
        try {
            body(parent, monitor);
        } catch (const ChannelBroken&) {
            // The monitor has ended.
        }
        return 0;
    });
}

}  // namespace runcell::executor::vm
