#include "fs/checksum.h"

#include <sys/uio.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>

#include "base/error.h"

namespace runcell::fs {

std::uint64_t checksum_of(const Fd& file, std::uint64_t size) {
    constexpr off_t block_size = 64 << 10;
    const std::string zeros(block_size, '\0');
    std::string block = zeros;
    std::uint64_t sum = 0;
    for (off_t at = 0; static_cast<std::uint64_t>(at) < size; at += block_size) {
        const off_t data = ::lseek(file.get(), at, SEEK_DATA);
        if (data < 0 && errno == ENXIO) break;
        at = std::max(at, data / block_size * block_size);
        off_t filled = 0;
        for (ssize_t count = 1; count > 0 && filled < block_size; filled += count) {
            const iovec room{&block[filled], static_cast<std::size_t>(block_size - filled)};
            const auto read = [&] { return ::preadv(file.get(), &room, 1, at + filled); };
            count = check(uninterrupted(read), "read an open file");
        }
        std::fill(block.begin() + filled, block.end(), '\0');
        if (block != zeros) sum = XXH3_64bits_withSeed(block.data(), block.size(), sum + at);
    }
    return sum;
}

}  // namespace runcell::fs
