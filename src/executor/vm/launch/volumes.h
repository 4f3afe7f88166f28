// The binds that the containers of one VM have in common.
#pragma once

#include <optional>
#include <vector>

#include "executor/vm/control/guest_link.h"
#include "oci/spec.h"

namespace runcell::executor::vm {

// Engines make a tmpfs named "shm" for each container or pod, and bind it at /dev/shm.
std::optional<protocol::SharedMemory> engines_shared_memory(const oci::Spec& spec);

class Volumes {
public:
    // A container that `joins` a VM may leave it before others do, so its volumes cannot lie in its export.
    Volumes(const oci::Spec& spec, bool joins);

    // In the stand-in, as only a process in the mount namespace can copy its mounts.
    void offer(const Channel& parent) const;

    void receive(Channel& stand_in);
    std::vector<protocol::SharedFolder> share(GuestLink& link, const std::string& container,
                                              const fs::Authority& authority) const;

private:
    struct Offered {
        std::string destination;
        protocol::VolumeKey key;
        Fd copy;
    };

    std::vector<const oci::Mount*> candidates_;
    bool joins_;
    std::vector<Offered> offered_;
};

}  // namespace runcell::executor::vm
