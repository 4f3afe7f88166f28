// How the guest of a checkpoint or a pod of release 0.1.0 reaches the Unix stream sockets that are bound into
// it. It asks for one by its number, and a process that has the container's user, and holds nothing but those
// sockets, connects. Later guests go through the file server.
#pragma once

#include <vector>

#include "executor/executor.h"
#include "protocol/guest.h"

namespace runcell::executor::vm {

class SocketRelay {
public:
    SocketRelay() = default;

    // `root` is the container's tree as assembled on the host. A mount that a later one covers is left out.
    SocketRelay(const oci::Spec& spec, const Fd& root);

    const protocol::BoundSockets& bound() const { return bound_; }

    // For once the guest has made the container. With no sockets, it does nothing.
    void start(const Subject& subject, const Launch& launch, const Creation& creation, const Process& first,
               bool own_users) const;

private:
    protocol::BoundSockets bound_;
    std::vector<Fd> sockets_;
};

}  // namespace runcell::executor::vm
