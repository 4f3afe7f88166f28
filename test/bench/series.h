// Measurements that take many containers, or damage, rather than rounds.
#pragma once

#include <functional>
#include <vector>

#include "base/json.h"

namespace runcell::bench {

// Each gives one sample. There are none for a group that is measured in rounds.
std::vector<std::function<Json()>> series_of(const std::string& group);

}  // namespace runcell::bench
