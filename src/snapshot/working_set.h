// The pages that clones of a checkpoint touch as they start: a bit for each, in a file that they all add to.
// It is only a hint, so no content of it can do harm.
#pragma once

#include <span>

#include "snapshot/image.h"

namespace runcell::snapshot {

class WorkingSet {
public:
    static constexpr std::size_t page_limit = 16384;

    // Where the checkpoint's folder cannot be written, nothing is kept.
    explicit WorkingSet(const Image& image);
    WorkingSet(const WorkingSet&) = delete;
    ~WorkingSet();

    std::vector<std::uint64_t> pages() const;  // In order, and within the limit.
    void add(std::uint64_t page);

private:
    std::span<std::uint64_t> words_;
    std::size_t room_ = 0;
};

}  // namespace runcell::snapshot
