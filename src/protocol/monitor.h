// What the runtime's commands ask of a VM's monitor, over the socket in the container's state folder.
#pragma once

#include <string>
#include <variant>

#include "base/archive.h"
#include "base/extent.h"
#include "fs/authority.h"
#include "fs/stage/layers.h"
#include "protocol/network.h"

namespace runcell::protocol {

inline constexpr const char* monitor_socket = "monitor.sock";
inline constexpr const char* fault_file = "fault";  // Why the VM ended, written before it closes anything.

// The first message, from `create`, with the stand-in's pidfd. The VM runs until that process and all members
// have ended.
struct Owner {
    std::int32_t namespaces = 0;  // Those of the stand-in's that the monitor joins.
};

struct ConnectToGuest {};  // With a socket, which is bridged to the guest's init. No answer.

struct AwaitGuest {};  // Answered with the monitor's phases once the guest's init listens.

// With the root's descriptor, a socket, and an fs::ChangeWatch::MountTable. At the end of input from the
// socket, the monitor lets go of the export's files and locks, and then of the socket. Answered with Done.
struct AddExport {
    std::string name;
    fs::Authority authority;

    void persist(Archive& archive) { archive(name, authority); }
};

struct GrantAuthority {  // Answered with Done.
    std::string name;
    fs::Authority authority;

    void persist(Archive& archive) { archive(name, authority); }
};

// Which folder of the host's a bind shows, and how.
struct VolumeKey {
    std::uint64_t device = 0, inode = 0;
    bool recursive = false, writable = false;

    void persist(Archive& archive) { archive(device, inode, recursive, writable); }
    auto operator<=>(const VolumeKey&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.
};

// For a container whose export has been added. With a copy of the bind, unless the container is the VM's
// first, whose export lasts. Answered with a SharedFolder.
struct ShareVolume {
    std::string container, destination;
    VolumeKey key;
    fs::Authority authority;

    void persist(Archive& archive) { archive(container, destination, key, authority); }
};

struct AreYouThere {};  // Answered with Done, which a VM that is ending never does.

struct AbortGuest {  // The monitor records the reason, with the console's tail, and ends.
    std::string reason;

    void persist(Archive& archive) { archive(reason); }
};

// With a socket, which is bridged to the guest's stream router. Answered with whether there was room.
struct RelayToGuest {
    StreamHeader header;
};

// The place of a kind that is no longer sent. Those after it keep theirs, for the monitors of earlier
// releases.
template <int Place>
struct Retired {};

// With its descriptor. Answered with Done. The VM ends if this client does, since the port's rules go with
// it.
struct AttachPort {
    std::uint16_t tag = 0;
    bool offloads = false;  // It is a tap whose frames have a virtio-net header.

    void persist(Archive& archive) { archive(tag, offloads); }
};

struct DetachPort {  // Answered with Done.
    std::uint16_t tag = 0;
};

// For a container whose export has been added, with the descriptors of fs::StageFolders in their order.
// Answered with the name under which the guest finds it.
struct AddStage {
    std::string container;
    fs::Screen screen;
    bool one_owner = false;
    fs::Concealment concealment;
    bool has_git_index = false;

    void persist(Archive& archive) {
        archive(container, screen, one_owner);
        archive.since(3, concealment, has_git_index);
    }
};

// Answered with an empty optional and a descriptor for each open file that has no name, then with the state,
// and then with the bare bytes of its data.
struct SaveMachine {};

struct MachineState {
    std::string machine, files;
    Extents data;
    std::uint64_t memory_size = 0;  // What a guest that can grow has taken.

    void persist(Archive& archive) {
        archive(machine, files, data);
        archive.since(2, memory_size);
    }
};

// Once a checkpoint's exports and stages are there. Answered with Done and a descriptor for each file that
// has no name, to be filled and answered with Done in turn; and with Done at last, when the guest runs.
struct RestoreFiles {};

struct ConnectToHeldGuest {};  // As ConnectToGuest, to the resume port.

struct ListTouchedPages {};  // For the monitor of a rehearsal. Answered with vmm::kvm::TouchedPages.

using MonitorRequest =
    std::variant<ConnectToGuest, AwaitGuest, AddExport, GrantAuthority, AbortGuest, RelayToGuest, Retired<6>,
                 Retired<7>, AttachPort, DetachPort, ShareVolume, AreYouThere, AddStage, SaveMachine,
                 RestoreFiles, ConnectToHeldGuest, ListTouchedPages>;

}  // namespace runcell::protocol
