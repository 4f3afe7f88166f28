#include "base/clock.h"

#include "base/format.h"

namespace runcell {

std::chrono::nanoseconds wall_time() {
    return std::chrono::system_clock::now().time_since_epoch();
}

// Not gmtime, which opens /etc/localtime: the caller may be confined, or inside a container's root.
std::string format_time(std::chrono::nanoseconds since_epoch) {
    using namespace std::chrono;
    const auto midnight = floor<days>(since_epoch);
    const year_month_day date{sys_days(midnight)};
    const hh_mm_ss time(since_epoch - midnight);
    return runcell::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:09}Z", static_cast<int>(date.year()),
                           static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()),
                           time.hours().count(), time.minutes().count(), time.seconds().count(),
                           time.subseconds().count());
}

}  // namespace runcell
