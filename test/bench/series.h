// Measurements that take many containers, or damage, rather than rounds. Each returns samples.
#pragma once

#include "base/json.h"

namespace runcell::bench {

inline constexpr int density_parts = 4;
Json measure_density(int part);  // Counted from 1.

// Damages a template past its validity check. The sample says whether the probe then failed, as it must.
Json run_negative_control();

}  // namespace runcell::bench
