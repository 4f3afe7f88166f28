#include "executor/vm/control/guest_reports.h"

#include <pwd.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <ctime>

namespace runcell::executor::vm {
namespace {

std::string user_name(uid_t uid) {
    const passwd* user = ::getpwuid(uid);
    return user != nullptr ? user->pw_name : std::to_string(uid);
}

std::string start_time(std::uint32_t age_seconds) {
    const std::time_t start = std::time(nullptr) - age_seconds;
    std::tm local{};
    char text[16];
    return {text, std::strftime(text, sizeof text, age_seconds < 86400 ? "%H:%M" : "%b%d",
                                ::localtime_r(&start, &local))};
}

}  // namespace

std::string table_of(const std::vector<protocol::ProcessEntry>& processes) {
    constexpr std::string_view row = "{:<8} {:>7} {:>7} {:>2} {:<5} {:<8} {:>8} {}\n";
    std::string table = format(row, "UID", "PID", "PPID", "C", "STIME", "TTY", "TIME", "CMD");
    for (const protocol::ProcessEntry& entry : processes) {
        const std::uint64_t time = entry.cpu_seconds;
        table += format(row, user_name(entry.uid), entry.pid, entry.parent,
                        std::min<std::uint64_t>(time * 100 / std::max(entry.age_seconds, 1U), 99),
                        start_time(entry.age_seconds),
                        entry.terminal == 0 ? "?" : format("pts/{}", minor(entry.terminal)),
                        format("{:02}:{:02}:{:02}", time / 3600, time / 60 % 60, time % 60),
                        printable(entry.command));
    }
    return table;
}

// JSON lets through some characters that a terminal obeys.
Json parse_statistics(std::string_view text) {
    Json statistics = Json::parse(text);
    const std::string shown = statistics.dump();
    if (printable(shown) != shown) fail("the guest's statistics are not plain text");
    return statistics;
}

}  // namespace runcell::executor::vm
