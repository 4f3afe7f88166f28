// Tells the kernel how large a machine to show, and how much of it to use. It adds memory and CPUs by itself.
#pragma once

#include "base/fd.h"
#include "container/cgroup/cgroup.h"
#include "protocol/guest.h"

namespace runcell::guest {

class MachineSize {
public:
    MachineSize();

    void accept(const protocol::MachineOffer& offer) { offer_ = offer; }
    void limit_cpus(unsigned most) { offer_.most_cpus = most; }

    // After the offer, the containers or their limits have changed. Without an offer the size is fixed.
    void follow(const container::Cgroup& first, const std::vector<const container::Cgroup*>& members) const;

    // Gives a member as many vCPUs as its cpuset has on the host, with the same numbers if there are such.
    void pin(const container::Cgroup& member, const std::string& cpuset) const;

    std::optional<std::uint64_t> added_memory() const;  // In bytes.

private:
    const Fd memory_promise_, cpus_promise_;
    protocol::MachineOffer offer_;
};

}  // namespace runcell::guest
