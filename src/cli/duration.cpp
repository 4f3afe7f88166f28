#include "cli/duration.h"

#include <algorithm>
#include <charconv>

#include "base/field.h"

namespace runcell::cli {

std::chrono::nanoseconds parse_duration(const std::string& flag, std::string text) {
    constexpr Named<double> units[] = {{"ns", 1},  {"us", 1e3}, {"µs", 1e3},   {"ms", 1e6},
                                       {"s", 1e9}, {"m", 60e9}, {"h", 3600e9}, {"d", 86400e9}};
    if (text.find_first_not_of("0123456789.") == std::string::npos) text += 's';
    double total = 0;
    for (std::string_view rest = text; !rest.empty();) {
        const std::optional<double> count = take_decimal(rest);
        const auto* unit =
            std::ranges::find_if(units, [&](const auto& known) { return rest.starts_with(known.name); });
        if (!count || unit == std::end(units)) fail("--{}: expected a duration such as 5s", flag);
        rest.remove_prefix(unit->name.size());
        total += *count * unit->value;
    }
    if (!(total >= 1)) fail("--{0}: duration {0} must be greater than 0", flag);
    return std::chrono::nanoseconds(static_cast<std::int64_t>(std::min(total, 1e18)));
}

std::optional<std::chrono::nanoseconds> read_duration(const Arguments& arguments, const std::string& flag) {
    if (!arguments.given(flag)) return std::nullopt;
    return parse_duration(flag, arguments.value(flag));
}

}  // namespace runcell::cli
