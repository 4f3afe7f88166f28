#pragma once

#include "fs/status.h"

namespace runcell::fs {

// Whether another process has the file open for writing, and so could change it with no event.
enum class Writers : std::uint8_t { unknown, none, possible };

// This process must not have it open for writing either.
Writers probe_writers(const Fd& reader, Backing backing);

}  // namespace runcell::fs
