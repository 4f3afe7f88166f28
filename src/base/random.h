#pragma once

#include <sys/random.h>

#include <type_traits>

#include "base/error.h"

namespace runcell {

template <class T>
T random_value() {
    static_assert(std::is_trivially_copyable_v<T> && sizeof(T) <= 256,
                  "getrandom may cut longer reads short");
    T value;
    check(uninterrupted([&] { return ::getrandom(&value, sizeof value, 0); }), "get random bytes");
    return value;
}

}  // namespace runcell
