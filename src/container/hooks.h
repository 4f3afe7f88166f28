#pragma once

#include <functional>

#include "oci/spec.h"

namespace runcell::container {

// Runs each in turn with `state` on its standard input. The first to fail throws, with its output.
void run_hooks(
    std::span<const oci::Hook> hooks, const std::string& state,
    const std::function<void()>& before_exec = [] {});

}  // namespace runcell::container
