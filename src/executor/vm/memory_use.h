// Reading how much memory a cgroup holds, by the keys that memory.stat has in both v1 and v2.
#pragma once

#include "container/cgroup/cgroup.h"

namespace runcell::executor::vm {

// What the kernel cannot drop to make room, as it can the page cache. Files in a tmpfs are part of it.
std::uint64_t unreclaimable_memory(const std::function<std::uint64_t(std::string_view key)>& counter);
std::uint64_t unreclaimable_memory(const Json& stats);  // As Cgroup::stats gives them.

// Both versions have their own way to spell "no limit".
std::optional<std::uint64_t> finite_limit(std::uint64_t limit);
std::optional<std::uint64_t> memory_limit_in(const Json& stats);

}  // namespace runcell::executor::vm
