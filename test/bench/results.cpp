#include "test/bench/results.h"

#include <algorithm>

#include "base/field.h"

namespace runcell::bench {

std::vector<Result> read_results(const std::string& json_lines) {
    std::vector<std::string> groups;
    std::map<std::pair<std::ptrdiff_t, std::string>, Result> results;
    for (const std::string& line : split(json_lines, '\n')) {
        const Json document = Json::parse(line);
        const Field sample(document);
        if (!sample["subject"]) continue;
        const auto group = sample["group"].as<std::string>(), subject = sample["subject"].as<std::string>();
        if (std::ranges::count(groups, group) == 0) groups.push_back(group);
        const std::pair key(std::ranges::find(groups, group) - groups.begin(), subject);
        Result& result =
            results.try_emplace(key, Result{group, subject, sample["clock"].as<std::string>()}).first->second;

        const auto number = [](const Field& field) { return std::stod(field.json().text()); };
        if (sample["failure"]) ++result.failures;
        for (const auto& [metric, time] : sample["ms"].members())
            result.times[metric][sample["round"].or_else<int>()] = number(time);
        for (const auto& [name, count] : sample["counts"].members())
            result.counts[name].push_back(number(count));
        for (const auto& [name, span] : sample["phases"].members()) {
            result.phase_starts[name].push_back(number(span.items().at(0)) / 1000);
            result.phase_lengths[name].push_back(number(span.items().at(1)) / 1000);
        }
    }
    std::vector<Result> ordered;
    ordered.reserve(results.size());
    for (auto& [key, result] : results) ordered.push_back(std::move(result));
    return ordered;
}

std::vector<double> values_of(const std::map<int, double>& by_round) {
    std::vector<double> values;
    values.reserve(by_round.size());
    for (const auto& [round, value] : by_round) values.push_back(value);
    return values;
}

}  // namespace runcell::bench
