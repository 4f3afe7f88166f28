#include "executor/vm/checkpoint/saving.h"

#include <algorithm>

#include "base/file.h"
#include "base/phases.h"
#include "container/guest_spec.h"
#include "executor/vm/control/pause.h"
#include "snapshot/packing.h"

namespace runcell::executor::vm {
namespace {

// The machine stands still until the last of its memory has been read.
void receive_machine(Channel monitor, const Checkpointing& plan, snapshot::ImageWriter& image) {
    snapshot::ImageIndex& index = image.index;
    monitor.send(protocol::MonitorRequest(protocol::SaveMachine{}));
    std::optional<protocol::MachineState> state;
    while (!(state = monitor.receive<std::optional<protocol::MachineState>>()))
        index.nameless_files.push_back(snapshot::pack_contents(image, monitor.take_fd()));
    if (index.grows) index.memory_mib = state->memory_size / mebibyte;
    index.machine = std::move(state->machine);
    index.files = std::move(state->files);
    for (const oci::Mount& mount : plan.spec.mounts) {
        if (!mount.staged) continue;
        const std::string store = format("{}/{}", plan.stages.folder, index.stages.size());
        index.stages.push_back(within("the stage of " + mount.destination,
                                      [&] { return snapshot::pack_stage(image, open_folder(store)); }));
    }
    phases::end("files");
    image.add_memory(state->data, [&](std::uint64_t, std::span<std::byte> room) {
        while (!room.empty()) {
            const std::size_t count =
                read_some(monitor.socket().get(), {reinterpret_cast<char*>(room.data()), room.size()});
            if (count == 0) fail("the VM ended");
            room = room.subspan(count);
        }
    });
    phases::end("memory");
}

}  // namespace

std::vector<std::string> describe_mounts(const oci::Spec& spec) {
    std::vector<std::string> mounts;
    mounts.reserve(spec.mounts.size());
    for (const oci::Mount& mount : spec.mounts) {
        const char* kind = mount.staged                            ? "a stage"
                           : container::is_mounted_in_guest(mount) ? "a file system of the guest's"
                                                                   : "a mount of the host's";
        mounts.push_back(format("{} at {}", kind, mount.destination));
    }
    // Engines list them in no fixed order, and only that of the stages matters.
    const auto is_stage = [](const std::string& mount) { return mount.starts_with("a stage"); };
    std::sort(std::stable_partition(mounts.begin(), mounts.end(), is_stage), mounts.end());
    return mounts;
}

void take_checkpoint(GuestLink link, const Subject& subject, const Checkpointing& plan,
                     snapshot::ImageWriter& image) {
    image.index.mounts = describe_mounts(plan.spec);
    image.index.terminal = plan.spec.process.terminal;
    image.index.staged_since_ns = plan.stages.since_ns;

    Channel hold = link.connect();
    hold.send(protocol::Request(protocol::HoldContainer{subject.id}));
    // The monitor must run in order to save itself. A paused workload stays frozen inside the guest.
    std::optional<FreezeOnExit> paused;
    if (subject.cgroup.frozen()) {
        paused.emplace(subject.cgroup);
        subject.cgroup.thaw();
    }
    image.index.merged_output = within("hold the container", [&] {
                                    return hold.receive<protocol::Held>(link.timeout());
                                }).merged_output;
    phases::end("hold");
    receive_machine(std::move(link.monitor()), plan, image);
    image.publish();
    phases::end("publish");
    if (plan.leave_running) return;
    hold.send(protocol::EndHeld{});
    if (paused) paused->cancel();
}

}  // namespace runcell::executor::vm
