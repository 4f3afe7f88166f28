// Running one subject once, timed from outside.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "base/json.h"

namespace runcell::bench {

using Command = std::vector<std::string>;

struct Step {
    std::vector<Command> commands;  // Run side by side.
    std::string metric;             // If named: the time from the launch to the end of this step.
    std::string pid_file;           // In place of commands: wait for the process that this names.
};

// Text that must appear in the output, in order.
struct Marker {
    std::string text;
    std::string metric;  // If named: the time since the marker before, or the launch.
};

struct Subject {
    std::string name;
    std::vector<Step> steps;
    std::vector<Marker> markers;
    std::string total;                      // If named: the time from the first marker to the last.
    bool times_itself = false;              // It prints "@METRIC=MILLISECONDS" lines.
    std::string input;                      // It is there from the launch, and never ends.
    std::string folder = ".";               // Where its commands start.
    std::string log;                        // Where runcell writes its phases, if it is runcell.
    std::function<void()> prepare = [] {};  // These two are not timed.
    std::function<void()> recover = [] {};  // After a failure.
    std::function<Json()> count_once = [] { return Json(); };  // After the last round.
};

// {"subject", "ms": {METRIC: N}, "phases", "counts"}, or {"subject", "failure"}.
Json take_sample(const Subject& subject, std::chrono::milliseconds limit);

Json milliseconds_of(std::chrono::nanoseconds time);

void run_or_throw(const Command& command);

}  // namespace runcell::bench
