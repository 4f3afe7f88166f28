#include "net/checksum.h"

#include <cstring>

namespace runcell::net {

std::uint64_t sum_of(std::span<const char> bytes) {
    std::uint64_t sum = 0;
    for (std::uint32_t word = 0; bytes.size() >= sizeof word; bytes = bytes.subspan(sizeof word)) {
        std::memcpy(&word, bytes.data(), sizeof word);
        sum += word;
    }
    std::uint32_t last = 0;
    if (!bytes.empty()) std::memcpy(&last, bytes.data(), bytes.size());
    return sum + last;
}

std::uint16_t checksum_from(std::uint64_t sum) {
    while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
    return static_cast<std::uint16_t>(sum == 0xffff ? sum : ~sum);  // To UDP, 0 means that there is none.
}

}  // namespace runcell::net
