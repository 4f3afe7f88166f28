#pragma once

namespace runcell::sandbox {

// A container can make the runtime's child run /proc/self/exe, and then open that file for writing.
// So a command that forks into a container first runs itself again from a copy that nobody can
// write. Returns if it is already running from one.
void run_from_sealed_program(char** argv);

}  // namespace runcell::sandbox
