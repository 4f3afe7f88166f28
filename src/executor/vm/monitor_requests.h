// What the runtime's commands ask of a VM's monitor, over the socket in the container's state folder.
#pragma once

#include <string>
#include <variant>

#include "base/archive.h"
#include "fs/authority.h"

namespace runcell::executor::vm {

inline constexpr const char* monitor_socket = "monitor.sock";
inline constexpr const char* fault_file = "fault";  // Why the VM ended, written before it closes anything.

// The first message, from `create`, with the stand-in's pidfd. The VM runs from then until that process ends.
struct Owner {
    std::int32_t namespaces = 0;  // Those of the stand-in's that the monitor joins.
};

struct ConnectToGuest {};  // With a socket, which is bridged to the guest's init. No answer.

struct AwaitGuest {};  // Answered with the monitor's phases once the guest's init listens.

// With the root's descriptor, and a socket. At the end of input from that, the monitor lets go of the
// export's files and locks, and then of the socket. Answered with Done.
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

struct AbortGuest {  // The monitor records the reason, with the console's tail, and ends.
    std::string reason;

    void persist(Archive& archive) { archive(reason); }
};

using MonitorRequest = std::variant<ConnectToGuest, AwaitGuest, AddExport, GrantAuthority, AbortGuest>;

}  // namespace runcell::executor::vm
