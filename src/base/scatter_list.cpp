#include "base/scatter_list.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace runcell {

template <class Visit>
void ScatterList::consume(std::size_t size, Visit visit) {
    if (size > size_)
        throw SystemError(EINVAL, format("the guest's buffer has {} bytes where {} are needed", size_, size));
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

ScatterList::ScatterList(std::span<const iovec> pieces) {
    pieces_.reserve(pieces.size());
    for (const iovec& piece : pieces) append({static_cast<std::byte*>(piece.iov_base), piece.iov_len});
}

void ScatterList::append(std::span<std::byte> piece) {
    if (piece.empty()) return;
    if (pieces_.capacity() == 0) pieces_.reserve(20);  // A network frame's worth of pages.
    pieces_.push_back({piece.data(), piece.size()});
    size_ += piece.size();
}

void ScatterList::skip(std::size_t size) {
    consume(size, [](std::span<std::byte>, std::size_t) {});
}

ScatterList ScatterList::take(std::size_t size) {
    ScatterList front;
    consume(size, [&](std::span<std::byte> part, std::size_t) { front.append(part); });
    return front;
}

void ScatterList::truncate(std::size_t size) {
    while (size_ > size) {
        iovec& last = pieces_.back();
        const std::size_t cut = std::min(last.iov_len, size_ - size);
        last.iov_len -= cut;
        size_ -= cut;
        if (last.iov_len == 0) pieces_.pop_back();
    }
}

void ScatterList::read(void* target, std::size_t size) {
    consume(size, [&](std::span<std::byte> part, std::size_t offset) {
        std::memcpy(static_cast<std::byte*>(target) + offset, part.data(), part.size());
    });
    asm volatile("" ::: "memory");  // The compiler must not read the original in place of the copy.
}

void ScatterList::write(const void* source, std::size_t size) {
    consume(size, [&](std::span<std::byte> part, std::size_t offset) {
        std::memcpy(part.data(), static_cast<const std::byte*>(source) + offset, part.size());
    });
}

}  // namespace runcell
