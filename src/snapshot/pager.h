// Brings a checkpoint's memory back on demand, through userfaultfd, and checks each page as it does.
#pragma once

#include <atomic>
#include <memory>

#include "snapshot/image.h"
#include "vmm/kvm/mapping.h"

namespace runcell::snapshot {

// A process of its own, since KVM touches the memory before the monitor may have a thread. This process is
// killed if that one ends, so no page is ever taken for zeros.
class Pager {
public:
    struct Counts {
        std::atomic<std::uint64_t> on_demand, prefetched, bytes;
    };

    // `memory` is untouched, and in pages of `unit` bytes. The pager writes to `fault` why it gave up.
    Pager(const Image& image, const vmm::kvm::Mapping& memory, std::size_t unit, const Fd& fault);

    std::string summary() const;

private:
    Fd faults_, lifeline_;
    std::shared_ptr<Counts> counts_;
};

}  // namespace runcell::snapshot
