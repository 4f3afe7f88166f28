#include "fs/scatter.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace runcell::fs {

Scatter::Scatter(Buffers buffers) : buffers_(buffers) {
    for (const iovec& buffer : buffers) remaining_ += buffer.iov_len;
}

template <class Visit>
void Scatter::advance(std::size_t size, Visit visit) {
    if (size > remaining_) refuse(EINVAL);
    position_ += size;
    remaining_ -= size;
    for (std::size_t done = 0; done < size;) {
        const iovec& buffer = buffers_.front();
        const std::size_t step = std::min(size - done, buffer.iov_len - offset_);
        if (step > 0) visit(static_cast<char*>(buffer.iov_base) + offset_, done, step);
        done += step;
        offset_ += step;
        if (offset_ == buffer.iov_len) {
            buffers_ = buffers_.subspan(1);
            offset_ = 0;
        }
    }
}

void Scatter::limit_to(std::size_t size) {
    if (size > remaining_) refuse(EINVAL);
    remaining_ = size;
}

void Scatter::skip(std::size_t size) {
    advance(size, [](char*, std::size_t, std::size_t) {});
}

std::vector<iovec> Scatter::window(std::size_t size) const {
    std::vector<iovec> pieces;
    pieces.reserve(buffers_.size());
    Scatter(*this).advance(size, [&](char* at, std::size_t, std::size_t step) {
        pieces.push_back({at, step});
    });
    return pieces;
}

void Scatter::take(void* into, std::size_t size) {
    advance(size, [&](const char* at, std::size_t done, std::size_t step) {
        std::memcpy(static_cast<char*>(into) + done, at, step);
    });
    asm volatile("" ::: "memory");  // The compiler must not read the original in place of the copy.
}

std::string Scatter::take_bytes(std::size_t size) {
    if (size > remaining_) refuse(EINVAL);
    std::string bytes(size, '\0');
    take(bytes.data(), size);
    return bytes;
}

void Scatter::put(const void* from, std::size_t size) {
    advance(size, [&](char* at, std::size_t done, std::size_t step) {
        std::memcpy(at, static_cast<const char*>(from) + done, step);
    });
}

}  // namespace runcell::fs
