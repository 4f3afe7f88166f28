// What the whole machine has counted, so that a subject's helpers and the kernel's work are included.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "base/fd.h"

namespace runcell::bench {

std::int64_t page_faults();
std::int64_t free_kib();
std::chrono::nanoseconds busy_time();  // Of all processors; good to 10 ms.

// Counts one of KVM's tracepoints while it lives. That slows the guest, so it is not for timed runs.
class KvmEvents {
public:
    explicit KvmEvents(const std::string& tracepoint);
    std::int64_t count() const;

private:
    std::vector<Fd> counters_;
};

}  // namespace runcell::bench
