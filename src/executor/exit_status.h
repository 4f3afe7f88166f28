// How a container ended, kept for `wait`. Whoever will write the file holds a lock on it until then.
#pragma once

#include <optional>

#include "base/fd.h"

namespace runcell::executor {

struct ExitStatus {
    int status = 0;
    bool lost = false;  // Its VM ended under it.
};

Fd create_exit_file(const Fd& state_folder);
void write_exit_status(const Fd& exit_file, const ExitStatus& record);

Fd open_exit_file(const Fd& state_folder);
std::optional<ExitStatus> await_exit_status(const Fd& exit_file);  // Nothing if its writer died first.

}  // namespace runcell::executor
