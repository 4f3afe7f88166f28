#include "executor/host/stage_mounts.h"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "base/background.h"
#include "base/descriptor_limit.h"
#include "base/file.h"
#include "base/socket.h"
#include "container/mount_calls.h"
#include "fs/fuse/host_mount.h"
#include "fs/stage/staged.h"

namespace runcell::executor {
namespace {

// Until the last of them is unmounted or, if there is a command, until that has ended. Then this process is
// the last to hold the command's mounts, and those that are sent to `inbox`, which is never read. That spares
// the command the milliseconds that they take to come apart.
void serve(std::vector<Stage>& stages, std::vector<fs::HostMount>& mounts,
           const std::optional<Process>& command, const Fd& inbox) {
    std::vector<int> kept = {command ? command->pidfd().get() : -1, inbox.get()};
    for (const fs::HostMount& mount : mounts) kept.push_back(mount.requests.get());
    for (const Stage& stage : stages) {
        const fs::StageFolders& folders = stage.folders;
        kept.insert(kept.end(), {folders.lower.get(), folders.upper.get(), folders.work.get(),
                                 folders.journal.get(), folders.store.get(), folders.git_index.get()});
    }
    go_into_background("runcell-stage", kept);
    ::umask(0);
    ::mallopt(M_ARENA_MAX, 1);  // Setting one up for each thread would slow the start.

    const std::size_t open_limit = claim_descriptors() / stages.size();
    std::vector<std::jthread> servers(stages.size());
    for (std::size_t index = 0; index < stages.size(); ++index) {
        servers[index] = std::jthread([&, index] {
            const Fd store = std::move(stages[index].folders.store);
            fs::Staged files(std::move(stages[index].folders), open_limit);
            fs::serve_host_mount(std::move(mounts[index].requests), files);
        });
    }
    if (!command) return;
    command->wait_for_exit();
    ::_exit(0);
}

}  // namespace

StageMounts::StageMounts(const oci::Spec& spec, const Creation& creation) {
    std::vector<Stage>& stages = creation.stages;
    if (stages.empty()) return;
    std::vector<fs::HostMount> made(stages.size());
    std::ranges::generate(made, fs::make_host_mount);
    const std::optional<Process> command =
        creation.ends_with_command ? Process::open(::getpid()) : std::nullopt;
    Fd inbox;
    if (command) std::tie(inbox, to_server_) = make_socket_pair();
    const Process server = spawn({}, Channel(), [&] {
        serve(stages, made, command, inbox);
        return 0;
    });
    if (!command) creation.on_helper(server);
    for (std::size_t index = 0; index < stages.size(); ++index) {
        const std::string& destination = stages[index].destination;
        if (stages[index].is_mount) {
            mounts_[destination] = std::move(made[index].mount);
        } else {
            container::attach_mount(made[index].mount, open_file(spec.root + destination, O_PATH));
            for (const auto& [folder, cover] : stages[index].covers)
                container::attach_mount(cover, open_file(spec.root + folder, O_PATH));
        }
    }
}

void StageMounts::hold_mounts_of(const Process& first) const {
    if (to_server_)
        send_all(to_server_, "m", {open_file(format("/proc/{}/ns/mnt", first.pid()), O_RDONLY).get()});
}

}  // namespace runcell::executor
