#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "cli/command.h"
#include "cli/duration.h"
#include "runtime/container.h"

namespace runcell::cli {
namespace {

using namespace std::chrono;

constexpr Flag flags[] = {
    {"interval", "", "DURATION", "the time between statistics, such as 100ms or 1m30s (default 5s)"},
    {"stats", "", "", "show the statistics once, and exit"}};

void emit(std::string_view type, const std::string& id, Json data = {}) {
    Json event = Json::object({{"type", type}, {"id", id}});
    if (data.type() != Json::Type::null) event["data"] = std::move(data);
    print(event.dump() + '\n');
}

void follow(runtime::Container& container, nanoseconds interval) {
    constexpr nanoseconds oom_interval = 100ms;
    const std::string& id = container.stored().id;
    const Process process = container.running_process();
    std::uint64_t kills = container.oom_kills();
    auto stats_due = steady_clock::now() + interval;
    for (bool stopped = false; !stopped;) {
        stopped = process.wait_for_exit(
            ceil<milliseconds>(std::min(stats_due - steady_clock::now(), oom_interval)));
        try {
            if (const std::uint64_t now = container.oom_kills(); now > std::exchange(kills, now))
                emit("oom", id);
            if (stopped || steady_clock::now() < stats_due) continue;
            emit("stats", id, container.stats());
            stats_due = steady_clock::now() + interval;
        } catch (const std::exception&) {
            if (!process.wait_for_exit(1s)) throw;
        }
    }
}

int events(const Invocation& call) {
    const nanoseconds interval = read_duration(call.arguments, "interval").value_or(5s);
    runtime::Container container(call.settings, call.id());
    if (call.arguments.on("stats")) {
        container.running_process();
        emit("stats", call.id(), container.stats());
    } else {
        follow(container, interval);
    }
    return 0;
}

}  // namespace

constexpr Command events_command{"events", "ID", "show a container's statistics and OOM kills as they come",
                                 events, flags};

}  // namespace runcell::cli
