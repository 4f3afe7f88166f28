// Engines learn of an OOM kill from the container's cgroup on the host, where one inside a guest leaves no
// trace. The witness leaves one: it has the host's kernel kill a process there that exists only for that.
#pragma once

#include "base/process.h"
#include "container/cgroup/cgroup.h"

namespace runcell::executor::vm {

// Bytes written to the channel's socket ask for a trace. It ends, with its work done, at the end of input.
Child spawn_oom_witness(container::Cgroup& cgroup);

}  // namespace runcell::executor::vm
