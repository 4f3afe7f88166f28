#include "fs/descriptor_budget.h"

#include <fcntl.h>

#include "base/error.h"
#include "fs/file_system.h"

namespace runcell::fs {
namespace {

// A rename needs the most at once: two folders, and two steps on the way to the file it replaces.
constexpr std::size_t working_room = 8;

// Each pins a kilobyte or two of the host kernel's memory, which counts against the container.
constexpr std::size_t most_cached = 4096;

}  // namespace

const Descriptor& DescriptorBudget::Slot::use() {
    if (filled()) budget_->cached_.splice(budget_->cached_.begin(), budget_->cached_, place_);
    return descriptor_;
}

void DescriptorBudget::Slot::fill(DescriptorBudget& budget, Descriptor descriptor) {
    clear();
    budget_ = &budget;
    if (budget_->cached_.size() == std::min(most_cached, budget_->limit_ / 2))
        budget_->cached_.back()->clear();
    place_ = budget_->cached_.insert(budget_->cached_.begin(), this);
    descriptor_ = std::move(descriptor);
}

void DescriptorBudget::Slot::clear() {
    if (filled()) budget_->cached_.erase(place_);
    descriptor_.reset();
}

DescriptorBudget::DescriptorBudget(std::size_t limit) : limit_(limit) {
    if (limit < 2 * working_room) fail("serving files takes {} descriptors, not {}", 2 * working_room, limit);
}

// The rest of the process may have taken more than was left to it.
int DescriptorBudget::try_open(const Fd& folder, const char* name, int flags, mode_t mode) {
    for (make_room();; cached_.back()->clear()) {
        const int fd = uninterrupted([&] { return ::openat(folder.get(), name, flags | O_CLOEXEC, mode); });
        if (fd >= 0 || errno != EMFILE || cached_.empty()) return fd;
    }
}

Descriptor DescriptorBudget::open(const Fd& folder, const char* name, int flags, mode_t mode) {
    return adopt(Fd(check(try_open(folder, name, flags, mode), "open")));
}

Descriptor DescriptorBudget::open_path(const Fd& folder, const char* name) {
    const int fd = try_open(folder, name, O_PATH | O_NOFOLLOW, 0);
    return fd < 0 && errno == ENOENT ? nullptr : adopt(Fd(check(fd, "open")));
}

Descriptor DescriptorBudget::adopt(Fd fd) {
    make_room();
    const Fd* owned = new Fd(std::move(fd));
    ++open_;
    return {owned, [this](const Fd* closing) {
                delete closing;
                --open_;
            }};
}

bool DescriptorBudget::can_hold_another() const {
    return open_ + working_room < limit_ + cached_.size();
}

void DescriptorBudget::make_room() {
    while (open_ >= limit_) {
        if (cached_.empty()) refuse(ENFILE);
        cached_.back()->clear();
    }
}

}  // namespace runcell::fs
