#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "fs/file_system.h"

namespace runcell::fs {

// A position in buffers that the guest can rewrite at any time. It only moves forward, so no byte is
// read twice. Going past the end is refused with EINVAL.
class Scatter {
public:
    explicit Scatter(Buffers buffers);

    std::size_t position() const { return position_; }
    std::size_t remaining() const { return remaining_; }
    void limit_to(std::size_t size);
    void skip(std::size_t size);

    // The next bytes in place, for a system call to move. The position stays.
    std::vector<iovec> window(std::size_t size) const;

    void take(void* into, std::size_t size);
    std::string take_bytes(std::size_t size);
    void put(const void* from, std::size_t size);

    template <class T>
    T take() {
        T value;
        take(&value, sizeof value);
        return value;
    }

    template <class T>
    void put(const T& value) {
        put(&value, sizeof value);
    }

private:
    template <class Visit>
    void advance(std::size_t size, Visit visit);

    Buffers buffers_;
    std::size_t offset_ = 0;  // Into the first buffer.
    std::size_t position_ = 0;
    std::size_t remaining_ = 0;
};

}  // namespace runcell::fs
