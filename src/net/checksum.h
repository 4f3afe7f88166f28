#pragma once

#include <cstdint>
#include <span>

namespace runcell::net {

// The parts of RFC 1071's checksum, which comes out in network order when all is summed in the host's.
std::uint64_t sum_of(std::span<const char> bytes);
std::uint16_t checksum_from(std::uint64_t sum);

}  // namespace runcell::net
