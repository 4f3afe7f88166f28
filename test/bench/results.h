// Samples, gathered by group and subject.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace runcell::bench {

struct Result {
    std::string group, subject, clock;
    int failures = 0;
    std::map<std::string, std::map<int, double>> times;  // By metric, then round.
    std::map<std::string, std::vector<double>> counts, phase_starts, phase_lengths;
};

std::vector<Result> read_results(const std::string& json_lines);  // In the order of groups, then by name.

std::vector<double> values_of(const std::map<int, double>& by_round);

std::string tables_of(const std::vector<Result>& results);  // Markdown.
std::string chart_of(const std::vector<Result>& results);   // SVG.

}  // namespace runcell::bench
