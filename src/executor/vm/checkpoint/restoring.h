// A checkpoint that is about to be restored.
#pragma once

#include "executor/executor.h"
#include "executor/vm/control/guest_link.h"
#include "executor/vm/plan/sizing.h"
#include "snapshot/image.h"

namespace runcell::executor::vm {

struct RestoreSource {
    // Refuses one that is damaged, or does not suit this host or this config.
    RestoreSource(const Restoration& plan, const oci::Spec& spec, const VmSettings& settings);

    void fill_stages(const std::vector<Stage>& fresh) const;
    void restore_files(GuestLink& link) const;  // Once the exports are there. The guest then runs.

    snapshot::Image image;
    MemoryMode memory;
    VmSize size;
};

}  // namespace runcell::executor::vm
