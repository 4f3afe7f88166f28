#pragma once

#include <memory>

#include "executor/executor.h"

namespace runcell::executor {

// Runs the workload on the host's own kernel, as runc does.
std::unique_ptr<Launcher> make_host_launcher();
std::unique_ptr<Executor> make_host_executor();

}  // namespace runcell::executor
