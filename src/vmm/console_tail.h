#pragma once

#include <mutex>
#include <string>
#include <string_view>

namespace runcell::vmm {

// Keeps the end of a guest's console output, however much it writes. Safe across threads.
class ConsoleTail {
public:
    static constexpr std::size_t capacity = 4096;

    void append(std::string_view bytes) {
        const std::lock_guard lock(mutex_);
        text_ += bytes;
        if (text_.size() > 2 * capacity) text_.erase(0, text_.size() - capacity);
    }

    std::string text() const {
        const std::lock_guard lock(mutex_);
        return text_.substr(text_.size() - std::min(text_.size(), capacity));
    }

private:
    mutable std::mutex mutex_;
    std::string text_;
};

}  // namespace runcell::vmm
