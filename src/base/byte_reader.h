#pragma once

#include <string_view>
#include <utility>

#include "base/error.h"

namespace runcell {

// Takes a big-endian format apart from the front. Throws if it is cut short.
class ByteReader {
public:
    explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

    std::string_view rest() const { return rest_; }

    std::string_view take(std::size_t size) {
        if (size > rest_.size()) fail("it is cut short");
        return std::exchange(rest_, rest_.substr(size)).substr(0, size);
    }

    std::size_t number(std::size_t size) {
        std::size_t value = 0;
        for (const unsigned char byte : take(size)) value = value << 8 | byte;
        return value;
    }

    ByteReader counted(std::size_t size_of_length) { return ByteReader(take(number(size_of_length))); }

private:
    std::string_view rest_;
};

}  // namespace runcell
