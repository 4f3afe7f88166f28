#pragma once

#include <unistd.h>

#include <cstdint>
#include <span>

#include "base/error.h"
#include "base/fd.h"

namespace runcell {

template <class T, std::size_t Count>
void read_at(const Fd& file, std::uint64_t offset, std::span<T, Count> target) {
    for (std::span<std::byte> rest = std::as_writable_bytes(target); !rest.empty();) {
        const auto read = [&] { return ::pread(file.get(), rest.data(), rest.size(), offset); };
        const ssize_t count = check(uninterrupted(read), "read");
        if (count == 0) fail("the file is cut short");
        rest = rest.subspan(count);
        offset += count;
    }
}

template <class T>
T read_at(const Fd& file, std::uint64_t offset) {
    T value;
    read_at(file, offset, std::span(&value, 1));
    return value;
}

template <class T, std::size_t Count>
void write_at(const Fd& file, std::uint64_t offset, std::span<T, Count> source) {
    for (std::span<const std::byte> rest = std::as_bytes(source); !rest.empty();) {
        const auto write = [&] { return ::pwrite(file.get(), rest.data(), rest.size(), offset); };
        const ssize_t count = check(uninterrupted(write), "write");
        rest = rest.subspan(count);
        offset += count;
    }
}

}  // namespace runcell
