#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <list>
#include <memory>

#include "base/fd.h"

namespace runcell::fs {

// Shared, so that a descriptor in use outlives its eviction or its handle.
using Descriptor = std::shared_ptr<const Fd>;

// Every descriptor of the file server comes from here, and their number stays within a limit. Those
// that are merely cached give way, least recently used first. It outlives them all.
class DescriptorBudget {
public:
    // A place in the cache, which may be emptied whenever another descriptor is opened.
    class Slot {
    public:
        Slot() = default;
        Slot(const Slot&) = delete;
        Slot& operator=(const Slot&) = delete;
        ~Slot() { clear(); }

        bool filled() const { return descriptor_ != nullptr; }
        const Descriptor& use();
        void fill(DescriptorBudget& budget, Descriptor descriptor);
        void clear();

    private:
        DescriptorBudget* budget_ = nullptr;
        Descriptor descriptor_;
        std::list<Slot*>::iterator place_;
    };

    explicit DescriptorBudget(std::size_t limit);

    std::size_t limit() const { return limit_; }
    Descriptor open(const Fd& folder, const char* name, int flags, mode_t mode = 0);
    Descriptor open_path(const Fd& folder, const char* name);  // Follows no symlink. Null if there is none.
    Descriptor adopt(Fd fd);

    // Whether one more may stay open for as long as the guest likes, and still leave room to work.
    bool can_hold_another() const;

private:
    int try_open(const Fd& folder, const char* name, int flags, mode_t mode);
    void make_room();

    std::size_t limit_;
    std::atomic<std::size_t> open_ = 0;  // Any thread may drop the last reference.
    std::list<Slot*> cached_;            // Most recently used first.
};

}  // namespace runcell::fs
