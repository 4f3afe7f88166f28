// The pages that a restored machine touches. The next one to be restored can be given them all at once.
#pragma once

#include <span>

#include "base/archive.h"
#include "base/extent.h"
#include "base/fd.h"

namespace runcell::vmm::kvm {

struct TouchedPages {
    Extents all, written;

    void persist(Archive& archive) { archive(all, written); }
};

class TouchRecorder {
public:
    // For memory that nothing has touched yet, of which `inherited` is mapped from a file. It makes that
    // slow.
    TouchRecorder(std::span<std::byte> memory, const Extents& inherited);

    TouchedPages so_far() const;

private:
    std::span<std::byte> memory_;
    Fd page_map_;
};

}  // namespace runcell::vmm::kvm
