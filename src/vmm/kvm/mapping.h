#pragma once

#include <unistd.h>

#include <cstddef>
#include <span>
#include <string_view>
#include <utility>

#include "base/fd.h"

namespace runcell::vmm::kvm {

inline const std::size_t page_size = ::getpagesize();  // The host's, which may be larger than the guest's.
inline constexpr std::size_t huge_page_size = 2 << 20;

// Owned, writable memory. A forked child does not inherit it, so forking is cheap and pins no VM.
class Mapping {
public:
    Mapping(std::size_t size, std::string_view purpose);                  // Zeros, backed when touched.
    Mapping(const Fd& file, std::size_t size, std::string_view purpose);  // Shared with the file.
    Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
    ~Mapping();

    // Zeros, aligned for huge pages but backed by small ones. A clone touches a few scattered pages, and a
    // huge page for each would multiply its time and size.
    static Mapping for_guest(std::size_t size);

    std::span<std::byte> bytes() const { return bytes_; }

    void prefer_huge_pages(std::size_t offset, std::size_t size) const;

    bool collapse(std::size_t offset,
                  std::size_t size) const;  // Into huge pages now. False if the host will not.
    void populate(std::size_t offset, std::size_t size) const;  // As a write to each page would.

    // Replaces its start with pages from the host's pool, taken as they are touched. The pool must have
    // `at_least` bytes now.
    void overlay_huge_pages(std::size_t size, std::size_t at_least);

    // Replaces whole pages with a copy-on-write view of a file.
    void overlay(std::size_t offset, std::size_t size, const Fd& file, std::size_t file_offset);

private:
    explicit Mapping(std::span<std::byte> bytes) : bytes_(bytes) {}

    std::span<std::byte> bytes_;
};

// Copies from a file that is long enough, through a mapping. `offset` need not be aligned.
void copy_from_file(const Fd& file, std::size_t offset, std::span<std::byte> target);

}  // namespace runcell::vmm::kvm
