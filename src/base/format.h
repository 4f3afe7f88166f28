#pragma once

#include <fmt/core.h>

#include <string>

namespace runcell {

// fmt's engine is compiled once, behind this call: the guest is static and Debian ships no libfmt.a.
std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
std::string format(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
    return format_arguments(pattern, fmt::make_format_args(arguments...));
}

}  // namespace runcell
