#include "executor/vm/memory_use.h"

namespace runcell::executor::vm {

std::uint64_t unreclaimable_memory(const std::function<std::uint64_t(std::string_view key)>& counter) {
    return counter("active_anon") + counter("inactive_anon") + counter("unevictable") +
           counter("slab_unreclaimable");
}

std::uint64_t unreclaimable_memory(const Json& stats) {
    const Field counters = Field(stats)["memory"]["raw"];
    return unreclaimable_memory([&](std::string_view key) { return counters[key].or_else<std::uint64_t>(); });
}

std::optional<std::uint64_t> finite_limit(std::uint64_t limit) {
    return limit > 0 && limit < std::uint64_t{1} << 62 ? std::optional(limit) : std::nullopt;
}

std::optional<std::uint64_t> memory_limit_in(const Json& stats) {
    return finite_limit(Field(stats)["memory"]["usage"]["limit"].or_else<std::uint64_t>());
}

}  // namespace runcell::executor::vm
