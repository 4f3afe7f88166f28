#include "fs/inode_numbers.h"

#include "base/error.h"
#include "fs/file_system.h"

namespace runcell::fs {

namespace {

std::uint64_t mapped(const std::map<std::uint64_t, std::uint64_t>& exceptions, std::uint64_t number) {
    const auto found = exceptions.find(number);
    return found == exceptions.end() ? number : found->second;
}

}  // namespace

std::uint64_t InodeNumbers::translate(dev_t device, std::uint64_t inode) {
    return mapped(shown_, fold(device, inode));
}

void InodeNumbers::renumber(dev_t device, std::uint64_t inode, std::uint64_t wanted) {
    const std::uint64_t own = fold(device, inode), given_up = mapped(shown_, own),
                        other = mapped(folded_, wanted);
    if (given_up == wanted) return;
    shown_[own] = wanted;
    folded_[wanted] = own;
    shown_[other] = given_up;
    folded_[given_up] = other;
}

std::uint64_t InodeNumbers::fold(dev_t device, std::uint64_t inode) {
    constexpr unsigned kept_bits = 48;
    const std::pair range(device, static_cast<std::uint16_t>(inode >> kept_bits));
    auto known = prefixes_.find(range);
    if (known == prefixes_.end()) {
        if (prefixes_.size() > UINT16_MAX) refuse(EOVERFLOW);
        known = prefixes_.emplace(range, static_cast<std::uint16_t>(prefixes_.size())).first;
    }
    const std::uint64_t kept = inode & ((1ULL << kept_bits) - 1);
    const std::uint64_t number = std::uint64_t{known->second} << kept_bits | kept;
    return kept <= UINT32_MAX ? narrow(number) : number;
}

// For 32-bit programs, a block of wide numbers changes places with the highest unused block of narrow ones.
std::uint64_t InodeNumbers::narrow(std::uint64_t number) {
    constexpr std::uint64_t block_size = 1 << 24, narrow_blocks = 256;
    const std::uint64_t block = number / block_size;
    if (!blocks_.contains(block)) {
        std::uint64_t other = narrow_blocks - 1;
        while (other > 0 && blocks_.contains(other)) --other;
        if (block < narrow_blocks || other == 0) other = block;
        blocks_[block] = other;
        blocks_[other] = block;
    }
    return blocks_[block] * block_size + number % block_size;
}

}  // namespace runcell::fs
