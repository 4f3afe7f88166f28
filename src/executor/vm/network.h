// A VM's network, as `create` and the stand-in see it. A keeper process does the work, and `create` waits
// for it only if the namespace has more than a loopback.
#pragma once

#include <optional>
#include <vector>

#include "executor/executor.h"
#include "executor/network_namespace.h"
#include "net/survey.h"

namespace runcell::executor::vm {

// The stand-in's part: engines may fill the namespace between `create` and `start`.
class NetworkGate {
public:
    NetworkGate(Channel keeper, const Fd& proc, bool host_network);

    bool has_news() const { return glance_ && glance_->sees_anything(); }
    void pass();  // Returns once the guest has all that the namespace has, and skips none of its rules.

    std::vector<int> descriptors() const;

private:
    Channel keeper_;
    std::optional<net::Glance> glance_;
};

class Network {
public:
    explicit Network(const oci::Namespaces& namespaces);

    NetworkGate take_gate(const Fd& proc) {
        return {std::move(keeper_), proc, host_network_};
    }  // In the stand-in.

    void start_keeper(const Subject& subject, const Launch& launch, const Creation& creation,
                      const Process& first);

    // The guest needs its interfaces before the container is made, for the sysctls that name them.
    void await_keeper(bool has_news, Timeout timeout);

private:
    const oci::Namespaces& namespaces_;
    bool host_network_;
    Channel keeper_, far_end_;
};

}  // namespace runcell::executor::vm
