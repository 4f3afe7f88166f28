// Where a command's time goes. Each process marks the ends of its own phases, on its main thread.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/archive.h"

namespace runcell::phases {

struct Span {
    std::string name;  // "monitor.restore"
    std::int64_t start_ns = 0, end_ns = 0;

    void persist(Archive& archive) { archive(name, start_ns, end_ns); }
};

using Spans = std::vector<Span>;

void begin(std::string_view owner);  // Forgets any that were inherited.
void end(std::string_view phase);    // It began where the last one ended.

const Spans& recorded();

// Adds another process's, on the same clock.
void adopt(const Spans& spans);

// Adds a guest's, which are untrusted and on its own clock, as if they had ended just now.
void adopt_from_guest(const Spans& spans);

// One line at level info: "phases of GOAL: NAME=START+LENGTH ...", in microseconds from `begin`.
void log(std::string_view goal);

}  // namespace runcell::phases
