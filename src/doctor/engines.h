// Whether each engine that is installed is set up to find runcell.
#pragma once

#include <string>

namespace runcell::doctor {

// Each returns what it found, or throws the cure.
std::string probe_docker();
std::string probe_podman();
std::string probe_containerd();

}  // namespace runcell::doctor
