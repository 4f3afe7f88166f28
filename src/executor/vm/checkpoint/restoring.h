// A checkpoint that is about to be restored.
#pragma once

#include "executor/executor.h"
#include "executor/vm/checkpoint/image.h"
#include "executor/vm/guest_link.h"

namespace runcell::executor::vm {

struct Origin {
    // Refuses one that is damaged, or does not suit this host or this config.
    Origin(const Restoration& plan, const oci::Spec& spec, const VmSettings& settings);

    void fill_stages(const std::vector<Stage>& fresh) const;
    void restore_files(GuestLink& link) const;  // Once the exports are there. The guest then runs.

    Image image;
    MemoryMode memory;
};

}  // namespace runcell::executor::vm
