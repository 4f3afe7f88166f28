#include "base/format.h"
#include "test/bench/results.h"
#include "test/bench/statistics.h"

namespace runcell::bench {
namespace {

constexpr struct Comparison {
    std::string_view group, ours, theirs;
    std::string_view target;  // The most that the ratio may be, and in brackets the aim.
} comparisons[] = {
    {"start", "runcell", "runc", "0.5"},
    {"start", "runcell", "crun", "(1.0)"},
    {"start", "runcell", "runsc"},
    {"start", "runcell echo", "runc echo"},
    {"start", "runcell lifecycle", "runsc lifecycle", "0.2 (0.1)"},
    {"start", "runcell lifecycle", "runc lifecycle"},
    {"start", "runcell exec", "runc exec", "1.0 (0.5)"},
    {"density", "runcell back to back", "runc back to back", "0.5"},
    {"density", "runcell back to back", "crun back to back"},
    {"engine", "runcell under containerd", "runc under containerd", "1.0 (0.8)"},
    {"python", "Python cloned", "Python under runc", "0.25 (0.1)"},
    {"python", "Python cloned by uffd", "Python under runc"},
    {"size", "8 vCPUs, 64 GiB", "smallest", "1.15 (1.1)"},
    {"size", "64 vCPUs, 256 GiB", "smallest", "1.5 (1.1)"},
    {"size", "runcell 256 MiB", "runc 256 MiB", "1.3 (1.0)"},
    {"size", "runcell 1024 MiB", "runc 1024 MiB", "1.3 (1.0)"},
    {"parallel", "runcell on 0", "runcell on 0-1"},
    {"parallel", "runc on 0", "runc on 0-1"},
    {"baseline", "runcell", "baseline"},
    {"baseline", "runcell lifecycle", "baseline lifecycle"},
    {"baseline", "runcell exec", "baseline exec"},
    {"baseline", "runcell networked", "baseline networked"},
    {"baseline", "runcell host", "baseline host"},
    {"boot", "runcell cold", "QEMU", "0.5 (0.4)"},
    {"boot", "runcell cold", "runcell cold generic"},
    {"load", "runcell seccomp", "runc seccomp"},
    {"load", "runcell ten at once", "runc ten at once"},
    {"network", "runcell network", "QEMU virtio-net", "1.0"},
    {"host", "runcell host", "crun", "1.0 (0.7)"},
    {"host", "runcell host", "runc"},
    {"software", "runcell software", "QEMU with virtiofsd", "1.1 (0.9)"},
    {"files", "runcell files", "virtiofsd files", "1.0 (0.5)"},
    {"small-files", "runcell root", "runc root"},
    {"small-files", "runcell bind", "runc bind"},
    {"small-files", "runcell stage", "runcell bind", "1.5"},
    {"small-files", "baseline bind", "runc bind"},
    {"changes", "runcell changes", "crun changes"},
    {"jobs", "runcell jobs", "runc jobs"},
    {"jobs", "baseline jobs", "runc jobs"},
    {"staged", "staged files", "unstaged files", "1.5"},
    {"restore", "file 128", "template 128", "1.5"},
    {"restore", "file 2048", "template 2048", "1.5"},
    {"restore", "uffd 128", "template 128"},
    {"restore", "uffd 2048", "template 2048"},
    {"restore", "uffd 128 without prefetch", "template 128"},
    {"restore", "uffd-2m 128", "template 128"},
    {"restore", "uffd-2m 2048", "template 2048"},
    {"try", "try", "run of the host's true", "1.5"},
    {"try", "try in busybox", "run", "1.5"},
    {"try-host", "try", "run of the host's true", "1.5"},
    {"try-host", "try in busybox", "run", "1.5"},
    {"try", "try in an image", "try in busybox", "1.0"},
    {"try-host", "try in an image", "try in busybox", "1.0"},
    {"diff", "stage diff", "git diff"},
};

std::string ratio_rows(const Result& ours, const Result& theirs, std::string_view target) {
    std::string rows;
    for (const auto& [metric, our_rounds] : ours.times) {
        std::vector<double> our_values, their_values;
        for (const auto& [round, value] : our_rounds) {
            if (!theirs.times.contains(metric) || !theirs.times.at(metric).contains(round)) continue;
            our_values.push_back(value);
            their_values.push_back(theirs.times.at(metric).at(round));
        }
        if (our_values.empty()) continue;
        const Ratio ratio = ratio_of_medians(our_values, their_values);
        rows += format("| {} | {} | {} | {} | {:.2f} | {:.2f} to {:.2f} | {} |\n", ours.subject,
                       theirs.subject, metric, ours.clock, ratio.value, ratio.low, ratio.high, target);
    }
    return rows;
}

std::string ratio_table(const std::vector<Result>& results) {
    std::string table =
        "| Subject | Against | Metric | Clock | Ratio | 95% interval | Limit (aim) "
        "|\n|---|---|---|---|--:|---|---|\n";
    for (const Comparison& comparison : comparisons) {
        const Result *ours = nullptr, *theirs = nullptr;
        for (const Result& result : results) {
            if (result.group == comparison.group && result.subject == comparison.ours) ours = &result;
            if (result.group == comparison.group && result.subject == comparison.theirs) theirs = &result;
        }
        if (ours != nullptr && theirs != nullptr) table += ratio_rows(*ours, *theirs, comparison.target);
    }
    return table;
}

std::string time_table(const std::vector<Result>& results) {
    std::string table =
        "| Subject | Metric | Clock | P50 ms | P95 ms | Max ms | Timed | Failed "
        "|\n|---|---|---|--:|--:|--:|--:|--:|\n";
    for (const Result& result : results) {
        if (result.times.empty() && result.failures > 0)
            table += format("| {} | | | | | | 0 | {} |\n", result.subject, result.failures);
        for (const auto& [metric, rounds] : result.times) {
            const std::vector<double> values = values_of(rounds);
            table += format("| {} | {}{} | {} | {:.1f} | {:.1f} | {:.1f} | {} | {} |\n", result.subject,
                            metric, is_split(values) ? " (split)" : "", result.clock, percentile(values, 0.5),
                            percentile(values, 0.95), percentile(values, 1), values.size(), result.failures);
        }
    }
    return table;
}

std::string count_table(const std::vector<Result>& results) {
    std::string table = "| Subject | Counts (medians) |\n|---|---|\n";
    for (const Result& result : results) {
        std::string cell;
        for (const auto& [name, values] : result.counts)
            cell += format("{}{} {:.0f}", cell.empty() ? "" : ", ", name, percentile(values, 0.5));
        if (!cell.empty()) table += format("| {} | {} |\n", result.subject, cell);
    }
    return table;
}

}  // namespace

std::string tables_of(const std::vector<Result>& results) {
    return format("{}\n{}\n{}", ratio_table(results), time_table(results), count_table(results));
}

}  // namespace runcell::bench
