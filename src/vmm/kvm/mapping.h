#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <utility>

#include "base/fd.h"

namespace runcell::vmm::kvm {

inline constexpr std::size_t page_size = 4096;

// Owned, writable memory. A forked child does not inherit it, so forking is cheap and pins no VM.
class Mapping {
public:
    Mapping(std::size_t size, std::string_view purpose);                  // Zeros, backed when touched.
    Mapping(const Fd& file, std::size_t size, std::string_view purpose);  // Shared with the file.
    Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
    ~Mapping();

    std::span<std::byte> bytes() const { return bytes_; }

    // Replaces whole pages with a copy-on-write view of a file.
    void overlay(std::size_t offset, std::size_t size, const Fd& file, std::size_t file_offset);

private:
    std::span<std::byte> bytes_;
};

// Copies from a file that is long enough, through a mapping. `offset` need not be aligned.
void copy_from_file(const Fd& file, std::size_t offset, std::span<std::byte> target);

}  // namespace runcell::vmm::kvm
