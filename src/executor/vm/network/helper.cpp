#include "executor/vm/network/helper.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "base/file.h"
#include "base/log.h"
#include "base/socket.h"
#include "container/scheduling.h"

namespace runcell::executor::vm {

void MonitorLink::ask(const protocol::MonitorRequest& request, const std::vector<int>& fds) {
    tell(request, fds);
    channel_.receive<Done>();
}

bool MonitorLink::relay(const Fd& stream, const protocol::StreamHeader& header) {
    tell(protocol::RelayToGuest{header}, {stream.get()});
    return channel_.receive<bool>();
}

void spawn_helper(const char* name, const Subject& subject, const Launch& launch, const Creation& creation,
                  const Channel& report, std::vector<int> kept,
                  const std::function<void(MonitorLink&)>& body) {
    creation.on_helper(spawn({.cgroup = subject.cgroup.birth_folder()}, report, [&] {
        log::leave_standard_error();
        subject.cgroup.enter();
        container::claim_privileged_limits({.oom_score_adj = launch.spec.process.oom_score_adj});
        check(::setsid(), "start a session");
        ::prctl(PR_SET_NAME, name);
        std::signal(SIGPIPE, SIG_IGN);
        replace_standard_streams(open_file("/dev/null", O_RDWR));
        MonitorLink monitor(connect_at(subject.folder, protocol::monitor_socket));
        kept.insert(kept.end(), {monitor.socket().get(), report.socket().get(), log::descriptor()});
        close_all_except(kept);
        try {
            body(monitor);
        } catch (const ChannelBroken&) {
            // The monitor has ended.
        }
        return 0;
    }));
}

}  // namespace runcell::executor::vm
