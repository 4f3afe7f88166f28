#pragma once

#include <fmt/core.h>

#include <string>

namespace runcell {

// fmt's engine is compiled once, behind this call: the guest is static and Debian ships no libfmt.a.
std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

// An object, since a call to a function of this name would find std::format too, through its arguments.
inline constexpr struct Formatter {
    template <class... Args>
    std::string operator()(fmt::format_string<const Args&...> pattern, const Args&... arguments) const {
        return format_arguments(pattern, fmt::make_format_args(arguments...));
    }
} format;

}  // namespace runcell
