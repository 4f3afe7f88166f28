// What the host and the guest's init say to each other, over vsock connections that the host opens.
// The first message on a connection is a Request. Everything that comes back is untrusted.
#pragma once

#include <linux/filter.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/archive.h"
#include "base/phases.h"
#include "oci/process.h"

namespace runcell::protocol {

inline constexpr std::uint32_t ready_port = 1;  // The guest connects here once it listens.
inline constexpr std::uint32_t init_port = 1024;
inline constexpr std::uint32_t resume_port = 1026;  // Open only while a container is held.
inline constexpr std::uint32_t memory_port = 1028;  // For HostFiles.
inline constexpr std::size_t reply_limit = 1 << 20;

using Seed = std::array<std::uint8_t, 32>;

// Bytes between some of a process's descriptors and the host. Each has a connection to itself, so
// that one that is blocked holds up no other.
struct Stream {
    std::vector<std::int32_t> descriptors;  // A terminal's stream has 0, 1 and 2.
    bool input = false;
    bool output = false;

    void persist(Archive& archive) { archive(descriptors, input, output); }
};

// The mounts whose source is a Unix socket, for a guest of revision 0. protocol/network.h says how it reaches
// them.
struct BoundSockets {
    std::uint64_t channel = 0;  // Its ticket.
    std::vector<std::string> destinations;

    void persist(Archive& archive) { archive(channel, destinations); }
};

// The inodes of a container's namespaces on the host. Those that share one there share one in the guest.
struct NamespaceIds {
    std::uint64_t pid = 0, ipc = 0, uts = 0;
};

// A bind that is one mount for all the containers that have it, so that they share its sockets and pages.
struct SharedFolder {
    std::string destination;
    std::string export_name, path;  // Where the guest finds it.

    void persist(Archive& archive) { archive(destination, export_name, path); }
};

// An engine's bind at /dev/shm, for which the guest has a tmpfs of its own.
struct SharedMemory {
    std::uint64_t device = 0;  // Of the host's.
    std::uint64_t bytes = 0;
};

// The size that a guest which can grow shows to programs. Its containers' limits may raise the usual size, up
// to the most.
struct MachineOffer {
    std::uint64_t usual_memory = 0, most_memory = 0;  // In bytes.
    std::uint32_t usual_cpus = 0, most_cpus = 0;

    bool operator==(const MachineOffer&) const = default;
};

// These two are answered with Spawned. The connection then carries Commands and Events, and
// the process is killed if it closes.
struct CreateContainer {
    std::string id;  // Also the name of its export.
    Seed seed{};
    std::int64_t wall_time_ns = 0;
    std::string config;
    std::string hostname, domainname;  // As the container's uts namespace on the host has them.
    std::vector<sock_filter> seccomp_program;
    std::uint32_t seccomp_flags = 0;
    bool new_keyring = true;
    // For a guest before revision 2, which ends with its first container: that waits for this one.
    bool outlasts_sandbox = false;
    NamespaceIds namespaces;
    std::vector<SharedFolder> folders;
    std::optional<SharedMemory> shared_memory;
    BoundSockets sockets;
    std::vector<Stream> streams;
    // These two come from the VM's first container.
    MachineOffer machine;
    bool shares_host_loopback = false;
    bool adopts_ipc = false;  // The ipc namespace that it joins is its pod's, and may have nobody in it yet.
    std::string cpuset;       // A member's.

    void persist(Archive& archive) {
        archive(id, seed, wall_time_ns, config, hostname, domainname, seccomp_program, seccomp_flags,
                new_keyring, outlasts_sandbox, namespaces, folders, shared_memory, sockets, streams);
        archive.since(2, machine, shares_host_loopback, adopts_ipc, cpuset);
    }
};

struct ExecProcess {
    std::string container;
    std::string process;  // JSON, as in a config.
    std::vector<std::string> cgroups;
    std::vector<Stream> streams;

    void persist(Archive& archive) { archive(container, process, cgroups, streams); }
};

using ProcessId = std::uint64_t;

struct Spawned {
    ProcessId process = 0;
    phases::Spans phases;

    void persist(Archive& archive) { archive(process, phases); }
};

// No answer: the rest of the connection is the stream's bytes.
struct AttachStream {
    ProcessId process = 0;
    std::uint64_t index = 0;
};

// Answered with Done. After SIGKILL, the connection closes once the first process has ended, by when its
// shared mappings have been written back.
struct SignalContainer {
    std::string container;
    std::int32_t signal = 0;
    bool all = false;

    void persist(Archive& archive) { archive(container, signal, all); }
};

struct UpdateResources {  // Answered with Done.
    std::string container;
    std::string resources;        // JSON, as in a config.
    std::uint32_t most_cpus = 0;  // Of the MachineOffer, if it changes.
    std::string cpuset;           // A member's, likewise.

    void persist(Archive& archive) {
        archive(container, resources);
        archive.since(2, most_cpus, cpuset);
    }
};

// Answered with Done. The connection closes once the shared mappings of what was frozen have been written
// back. For the VM's first container it holds for all.
struct FreezeContainer {
    std::string container;
    bool frozen = false;

    void persist(Archive& archive) { archive(container, frozen); }
};

// Answered with JSON text. A guest that can grow adds "addedMemory": how many bytes it has taken.
struct ReadStats {
    std::string container;

    void persist(Archive& archive) { archive(container); }
};

struct ListProcesses {  // Answered with a vector of ProcessEntry.
    std::string container;

    void persist(Archive& archive) { archive(container); }
};

struct ProcessEntry {
    std::uint32_t uid = 0;
    std::int32_t pid = 0, parent = 0;  // As the container numbers them.
    std::uint32_t terminal = 0;        // Its device number.
    std::uint32_t age_seconds = 0;
    std::uint64_t cpu_seconds = 0;
    std::string command;

    void persist(Archive& archive) { archive(uid, pid, parent, terminal, age_seconds, cpu_seconds, command); }
};

// For a checkpoint: the container is frozen, its files are written back, and init attends to nothing else.
// Answered with Held. It goes on when the connection closes, or is killed if EndHeld comes.
struct HoldContainer {
    std::string container;

    void persist(Archive& archive) { archive(container); }
};

struct Held {
    bool merged_output = false;  // Descriptors 1 and 2 are one stream.

    void persist(Archive& archive) { archive(merged_output); }
};

struct EndHeld {};

// The one message to the resume port, in a machine that was saved while held. Every other connection is dead.
// Answered with Spawned, as CreateContainer is; StartProcess then thaws the container.
struct ResumeContainer {
    std::string id;
    Seed seed{};
    std::int64_t wall_time_ns = 0;
    std::string resources;  // JSON, as in a config.
    std::string hostname, domainname;
    NamespaceIds namespaces;
    BoundSockets sockets;
    MachineOffer machine;
    bool shares_host_loopback = false;

    void persist(Archive& archive) {
        archive(id, seed, wall_time_ns, resources, hostname, domainname, namespaces, sockets);
        archive.since(2, machine, shares_host_loopback);
    }
};

// How much of the workload's memory limit is taken by files that it wrote to a tmpfs of the host's. The
// monitor sends one whenever the figure changes.
struct HostFiles {
    std::uint64_t bytes = 0;
    std::uint64_t limit = 0;  // For a pod, whose first container has none.
    bool urgent = false;      // A write is waiting for the guest to give memory back.

    void persist(Archive& archive) { archive(bytes, limit, urgent); }
};

struct MemoryReport {        // The guest answers each HostFiles with one, and sends one every second.
    bool overdrawn = false;  // Its processes hold more than the files leave them.
    bool look_again = false;

    void persist(Archive& archive) { archive(overdrawn, look_again); }
};

using Request = std::variant<CreateContainer, ExecProcess, AttachStream, SignalContainer, UpdateResources,
                             ReadStats, ListProcesses, FreezeContainer, HoldContainer>;

struct StartProcess {  // Answered with Started or StartFailed.
    std::string state;
    bool plain_newlines = false;  // Whoever holds the host's terminal turned ONLCR off.

    void persist(Archive& archive) { archive(state, plain_newlines); }
};

struct SignalProcess {
    std::int32_t signal = 0;
};

struct CorrectClock {
    std::int64_t wall_time_ns = 0;
};

using Command = std::variant<StartProcess, SignalProcess, oci::ConsoleSize, CorrectClock>;

struct Started {};

struct StartFailed {
    std::string reason;

    void persist(Archive& archive) { archive(reason); }
};

struct OutOfMemory {};  // The guest's kernel killed one of the container's processes.

struct Exited {  // Its output streams end once they are drained.
    std::uint8_t status = 0;
};

using Event = std::variant<Started, StartFailed, OutOfMemory, Exited>;

}  // namespace runcell::protocol
