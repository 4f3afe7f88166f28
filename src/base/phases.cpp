#include "base/phases.h"

#include <algorithm>
#include <chrono>

#include "base/log.h"

namespace runcell::phases {
namespace {

struct {
    std::string_view owner;
    std::int64_t began_ns = 0, last_ns = 0;
    Spans spans;
} timeline;

std::int64_t now_ns() {
    return std::chrono::steady_clock::now().time_since_epoch().count();
}

}  // namespace

void begin(std::string_view owner) {
    const std::int64_t now = now_ns();
    timeline = {owner, now, now};
}

void end(std::string_view phase) {
    const std::int64_t now = now_ns();
    timeline.spans.push_back(
        {format("{}.{}", timeline.owner, phase), std::exchange(timeline.last_ns, now), now});
}

const Spans& recorded() {
    return timeline.spans;
}

void adopt(const Spans& spans) {
    timeline.spans.insert(timeline.spans.end(), spans.begin(), spans.end());
}

void adopt_from_guest(const Spans& spans) {
    constexpr std::size_t most_spans = 16, longest_name = 32;
    const auto is_sound = [&](const Span& span) {
        return span.name.starts_with("guest.") && span.name.size() <= longest_name &&
               span.name.find_first_not_of("abcdefghijklmnopqrstuvwxyz.-") == std::string::npos &&
               0 <= span.start_ns && span.start_ns <= span.end_ns && span.end_ns <= spans.back().end_ns;
    };
    if (spans.empty() || spans.size() > most_spans || !std::ranges::all_of(spans, is_sound)) return;
    const std::int64_t shift = now_ns() - spans.back().end_ns;
    for (const Span& span : spans) {
        const auto moved = [&](std::int64_t time) { return std::max(time + shift, timeline.began_ns); };
        timeline.spans.push_back({span.name, moved(span.start_ns), moved(span.end_ns)});
    }
}

void log(std::string_view goal) {
    if (timeline.spans.empty() || !log::takes_info()) return;
    std::string line = format("phases of {}:", goal);
    for (const Span& span : timeline.spans) {
        line += format(" {}={}+{}", span.name, (span.start_ns - timeline.began_ns) / 1000,
                       (span.end_ns - span.start_ns) / 1000);
    }
    log::info(line);
}

}  // namespace runcell::phases
