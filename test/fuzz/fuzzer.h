// What each fuzzer defines, and what they share. A refusal is an exception; a fault is a crash.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

namespace runcell::fuzz {

using Input = FuzzedDataProvider;

void run(Input& input);

inline void require(bool holds, const char* promise) {
    if (holds) return;
    std::fprintf(stderr, "broken promise: %s\n", promise);
    std::abort();
}

// Only a runtime_error is a refusal: the standard library's own exceptions mean that a check is missing.
bool accepts(const auto& step) try {
    step();
    return true;
} catch (const std::runtime_error&) {
    return false;
}

// Mostly below `usual`, where the valid values are, and sometimes anything.
template <class T>
T mostly_below(Input& input, unsigned usual) {
    const auto choice = input.ConsumeIntegral<std::uint8_t>();
    if (choice == 255) return input.ConsumeIntegral<T>();
    return static_cast<T>(usual <= 255 ? choice % usual : input.ConsumeIntegralInRange(0U, usual - 1));
}

inline void damage(std::string& bytes, Input& input) {
    for (int count = input.ConsumeIntegralInRange(0, 8); count > 0; --count) {
        const auto at = input.ConsumeIntegralInRange<std::size_t>(0, bytes.size());
        bytes.replace(at, input.ConsumeIntegralInRange(0, 8), input.ConsumeRandomLengthString(16));
    }
}

}  // namespace runcell::fuzz

// NOLINTNEXTLINE(misc-definitions-in-headers): each fuzzer is one file.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    runcell::fuzz::Input input(data, size);
    runcell::fuzz::run(input);
    return 0;
}
