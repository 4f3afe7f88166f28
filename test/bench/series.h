// Measurements that take many containers, or damage, rather than rounds. Each returns samples.
#pragma once

#include <vector>

#include "base/json.h"

namespace runcell::bench {

std::vector<Json> measure_density();

// Damages a template past its validity check. The sample says whether the probe then failed, as it must.
Json run_negative_control();

}  // namespace runcell::bench
