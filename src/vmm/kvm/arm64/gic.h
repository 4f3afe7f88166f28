// The interrupt controller, in KVM: a GICv3, or a GICv2 on a host that has only that.
#pragma once

#include <cstdint>
#include <vector>

#include "base/archive.h"
#include "base/fd.h"

namespace runcell::vmm::kvm::arm64 {

struct GicState {
    struct Register {
        std::uint64_t group, attribute, value;
    };

    std::uint32_t version = 0;
    std::vector<Register> registers;  // In the order in which to write them.

    void persist(Archive& archive) { archive(version, registers); }
};

class Gic {
public:
    // Make it, then every vCPU, and then initialize it.
    Gic(const Fd& vm, unsigned cpus);
    void initialize() const;

    unsigned version() const { return version_; }

    // No vCPU may be running.
    GicState capture(std::size_t cpus_in_use) const;
    void restore(const GicState& state) const;

private:
    void set(std::uint64_t group, std::uint64_t attribute, std::uint64_t value) const;

    Fd device_;
    unsigned version_ = 3;
};

}  // namespace runcell::vmm::kvm::arm64
