#pragma once

#include <vector>

namespace runcell::bench {

double percentile(std::vector<double> values, double fraction);  // Interpolated. There must be some.

// Whether a wide gap parts the values into two sizeable groups, so that the median hides something.
bool is_split(std::vector<double> values);

struct Ratio {
    double value, low, high;
};

// Of the medians, with a 95% bootstrap interval. Values at one index are from one round, and stay paired.
Ratio ratio_of_medians(const std::vector<double>& ours, const std::vector<double>& theirs);

}  // namespace runcell::bench
