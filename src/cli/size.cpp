#include "cli/size.h"

#include "base/error.h"
#include "base/text.h"

namespace runcell::cli {

std::int64_t parse_size(std::string_view flag, std::string_view text) {
    if (text == "-1") return -1;
    const std::string given(text);
    double bytes = take_decimal(text).value_or(-1);
    const std::string_view unit = trim(text);
    for (const std::string prefix : {"", "k", "m", "g", "t", "p"}) {
        const auto spelled = [&](const char* suffix) { return equal_ignoring_case(unit, prefix + suffix); };
        const bool in_range = bytes >= 0 && bytes < 9e18;
        if (in_range && (spelled("") || spelled("b") || spelled("ib")))
            return static_cast<std::int64_t>(bytes);
        bytes *= 1024;
    }
    fail("invalid value for --{}: expected a size such as 512m, not \"{}\"", flag, given);
}

std::string format_size(std::uint64_t bytes) {
    std::string_view prefixes = "KMGT";
    std::uint64_t tenths = bytes * 10 / 1024;
    for (; tenths >= 10'000 && prefixes.size() > 1; prefixes.remove_prefix(1)) tenths /= 1024;
    return format("{}.{} {}iB", tenths / 10, tenths % 10, prefixes.front());
}

}  // namespace runcell::cli
