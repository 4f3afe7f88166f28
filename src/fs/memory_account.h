#pragma once

#include <cstdint>
#include <functional>

namespace runcell::fs {

// Files in a tmpfs are memory, and the host charges it to whoever serves them. Any thread may call this.
class MemoryAccount {
public:
    struct Growth {
        std::uint64_t bytes = 0;     // At most.
        bool is_write_back = false;  // The workload wrote these long ago, and would not hear of a refusal.
        std::function<long()> file_system_type;  // As statfs gives it.
    };

    virtual ~MemoryAccount() = default;
    virtual void charge(const Growth& growth) = 0;  // Before the request. It may wait, or refuse with ENOMEM.
    virtual void refund() = 0;                      // After a request that may have freed some.
};

}  // namespace runcell::fs
