#pragma once

#include <linux/filter.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/archive.h"
#include "base/fd.h"
#include "oci/seccomp.h"

namespace runcell::container {

// A compiled profile. An empty one filters nothing.
struct SeccompFilter {
    std::vector<sock_filter> program;
    std::uint32_t flags = 0;

    void persist(Archive& archive) { archive(program, flags); }

    // Applies it to this thread. Returns the listener, if any rule notifies.
    Fd load() const;
};

SeccompFilter compile_seccomp(const oci::Seccomp& profile);

// Compiling an engine's default profile takes longer than starting a container, so results are kept.
SeccompFilter compile_seccomp_cached(const oci::Seccomp& profile, const std::string& cache_folder);

}  // namespace runcell::container
