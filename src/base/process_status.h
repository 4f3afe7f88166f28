#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

namespace runcell {

// Some of /proc/PID/stat.
struct ProcessStatus {
    char state = 0;
    pid_t parent = 0;
    std::uint32_t terminal = 0;
    bool is_kernel_thread = false;
    std::uint64_t cpu_ticks = 0;
    std::uint64_t start_ticks = 0;  // Since boot. With the pid, this names one process.
    int wait_status = 0;            // Of a zombie.
};

std::optional<ProcessStatus> read_process_status(pid_t pid);  // Nothing if it is gone.

}  // namespace runcell
