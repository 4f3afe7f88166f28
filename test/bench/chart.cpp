#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "test/bench/results.h"
#include "test/bench/statistics.h"

namespace runcell::bench {
namespace {

constexpr double left = 270, width = 560, row_height = 16;

class Chart {
public:
    void add_distributions(const std::vector<Result>& results) {
        add_heading("Every timed sample, and its median (ms, on a logarithmic scale)");
        for (int time = 1; time <= 10'000; time *= 10)
            add_text(logarithmic(time), "middle", std::to_string(time));
        for (const Result& result : results) {
            for (const auto& [metric, rounds] : result.times) {
                add_row(format("{}: {} ({})", result.subject, metric, result.clock));
                const char* colour = result.subject.starts_with("runcell") ? "#1565c0" : "#757575";
                for (const auto& [round, time] : rounds) {
                    body_ += format(R"(<circle cx="{:.0f}" cy="{}" r="3" fill="{}" opacity=".4"/>)",
                                    logarithmic(time), y_ - 4, colour);
                }
                add_bar(logarithmic(percentile(values_of(rounds), 0.5)), 1, "black");
            }
        }
    }

    void add_phases(const Result& result) {
        struct Phase {
            std::string name;
            double start, length;
        };
        std::vector<Phase> phases;
        double end = 0;
        for (const auto& [name, starts] : result.phase_starts) {
            phases.push_back({name, percentile(starts, 0.5), percentile(result.phase_lengths.at(name), 0.5)});
            end = std::max(end, phases.back().start + phases.back().length);
        }
        std::ranges::sort(phases, {}, &Phase::start);
        add_heading(format("Phases of \"{}\" (medians in ms, {} clock)", result.subject, result.clock));
        for (const auto& [name, start, length] : phases) {
            add_row(format("{} {:.1f}", name, length));
            const char* colour = name.starts_with("guest")     ? "#2e7d32"
                                 : name.starts_with("monitor") ? "#ef6c00"
                                                               : "#1565c0";
            add_bar(left + start / end * width, std::max(1.0, length / end * width), colour);
        }
    }

    std::string svg() const {
        return format(
            R"(<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="sans-serif" font-size="11">)"
            R"(<rect width="100%" height="100%" fill="white"/>{}</svg>)"
            "\n",
            left + width + 30, y_ + row_height, body_);
    }

private:
    static double logarithmic(double time) {
        return left + std::log10(std::clamp(time, 1.0, 1e5)) / 5 * width;
    }

    void add_text(double x, std::string_view anchor, const std::string& text) {
        body_ += format("\n<text x=\"{:.0f}\" y=\"{}\" text-anchor=\"{}\">{}</text>", x, y_, anchor, text);
    }

    void add_heading(const std::string& text) {
        y_ += 2 * row_height;
        add_text(10, "start", format("<tspan font-weight=\"bold\">{}</tspan>", text));
        y_ += row_height;
    }

    void add_row(const std::string& label) {
        y_ += row_height;
        add_text(left - 10, "end", label);
    }

    void add_bar(double x, double length, std::string_view colour) {
        body_ += format(R"(<rect x="{:.0f}" y="{}" width="{:.0f}" height="12" fill="{}"/>)", x, y_ - 10,
                        length, colour);
    }

    std::string body_;
    double y_ = 0;
};

}  // namespace

std::string chart_of(const std::vector<Result>& results) {
    Chart chart;
    chart.add_distributions(results);
    for (const Result& result : results) {
        const bool main_path = result.subject == "runcell" || result.subject == "runcell cold" ||
                               result.subject == "runcell host";
        if (main_path && !result.phase_starts.empty()) chart.add_phases(result);
    }
    return chart.svg();
}

}  // namespace runcell::bench
