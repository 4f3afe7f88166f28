// Runs a program with no privileges, in namespaces of its own, under a warden.
//
// The warden is pid 1 there, and exits when it is told to or when the process that made it dies; the kernel
// then kills the rest. A parent-death signal would not do: the program could cancel it, and the kernel drops
// it once the parent has lost the right to signal the program's user.
#pragma once

#include <string>
#include <vector>

#include "base/process.h"

namespace runcell::sandbox {

struct JailedProgram {
    struct Input {
        std::string name;  // In the jail's root.
        std::string host_path;
    };

    struct Listener {
        std::string name;  // In the jail's root.
        int socket;        // The owner's, which is bound there and made to listen.
    };

    std::string program;
    std::vector<std::string> arguments;
    std::vector<Input> inputs;
    std::vector<Listener> listeners;
    std::vector<int> descriptors;  // Inherited under the same numbers.
    int output = -1;               // Becomes standard output and standard error.
    bool shares_network = false;
    std::string scratch;  // If set, a small writable folder at this path.
};

class Jail {
public:
    // The root holds the inputs, the program's installation and the system's libraries, all read-only.
    explicit Jail(const JailedProgram& jailed);
    Jail(const Jail&) = delete;
    Jail& operator=(const Jail&) = delete;
    ~Jail();  // Ends the program and waits.

    Fd open_scratch(const std::string& path) const;  // Until the root is emptied.

    // For when the program has loaded all that it needs.
    void empty_root();

    void end() const { signal_event(end_); }  // From any thread. Does not wait.

    // Exits after the program, with its status.
    const Process& warden() const { return warden_.process; }

private:
    Fd end_ = make_event();
    Child warden_;
};

}  // namespace runcell::sandbox
