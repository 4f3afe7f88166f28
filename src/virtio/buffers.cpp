#include "virtio/buffers.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "virtio/guest_memory.h"

namespace runcell::virtio {

template <class Visit>
void Buffers::consume(std::size_t size, Visit visit) {
    if (size > size_) fail("the guest's buffer has {} bytes where {} are needed", size_, size);
    size_ -= size;
    for (std::size_t done = 0; done < size;) {
        iovec& piece = pieces_[first_];
        const std::span part(static_cast<std::byte*>(piece.iov_base), std::min(piece.iov_len, size - done));
        visit(part, done);
        piece = {part.data() + part.size(), piece.iov_len - part.size()};
        if (piece.iov_len == 0) ++first_;
        done += part.size();
    }
}

void Buffers::append(std::span<std::byte> piece) {
    if (piece.empty()) return;
    if (pieces_.empty()) pieces_.reserve(20);  // A network frame's worth of pages.
    pieces_.push_back({piece.data(), piece.size()});
    size_ += piece.size();
}

void Buffers::skip(std::size_t size) {
    consume(size, [](std::span<std::byte>, std::size_t) {});
}

Buffers Buffers::take(std::size_t size) {
    Buffers front;
    consume(size, [&](std::span<std::byte> part, std::size_t) { front.append(part); });
    return front;
}

void Buffers::truncate(std::size_t size) {
    while (size_ > size) {
        iovec& last = pieces_.back();
        const std::size_t cut = std::min(last.iov_len, size_ - size);
        last.iov_len -= cut;
        size_ -= cut;
        if (last.iov_len == 0) pieces_.pop_back();
    }
}

void Buffers::read(void* target, std::size_t size) {
    consume(size, [&](std::span<std::byte> part, std::size_t offset) {
        copy_once(static_cast<std::byte*>(target) + offset, part.data(), part.size());
    });
}

void Buffers::write(const void* source, std::size_t size) {
    consume(size, [&](std::span<std::byte> part, std::size_t offset) {
        std::memcpy(part.data(), static_cast<const std::byte*>(source) + offset, part.size());
    });
}

}  // namespace runcell::virtio
