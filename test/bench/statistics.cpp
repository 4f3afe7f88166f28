#include "test/bench/statistics.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace runcell::bench {

double percentile(std::vector<double> values, double fraction) {
    std::ranges::sort(values);
    const double position = fraction * static_cast<double>(values.size() - 1);
    const double below = std::floor(position);
    return std::lerp(values.at(static_cast<std::size_t>(below)),
                     values.at(static_cast<std::size_t>(std::ceil(position))), position - below);
}

bool is_split(std::vector<double> values) {
    std::ranges::sort(values);
    const std::size_t least = std::max<std::size_t>(2, values.size() / 6);
    for (std::size_t upper = least; upper + least <= values.size(); ++upper) {
        if (values[upper] > values[upper - 1] * 1.2) return true;
    }
    return false;
}

Ratio ratio_of_medians(const std::vector<double>& ours, const std::vector<double>& theirs) {
    std::mt19937 random(1);
    std::vector<double> ratios(2000), our_draw(ours.size()), their_draw(ours.size());
    for (double& ratio : ratios) {
        for (std::size_t index = 0; index < ours.size(); ++index) {
            const std::size_t round = random() % ours.size();
            our_draw[index] = ours[round];
            their_draw[index] = theirs.at(round);
        }
        ratio = percentile(our_draw, 0.5) / percentile(their_draw, 0.5);
    }
    return {percentile(ours, 0.5) / percentile(theirs, 0.5), percentile(ratios, 0.025),
            percentile(ratios, 0.975)};
}

}  // namespace runcell::bench
