// A VM's network, as `create` and the stand-in see it. A network agent does the work, and `create` waits
// for it only if the namespace has more than a loopback.
#pragma once

#include <optional>
#include <vector>

#include "executor/executor.h"
#include "executor/network/namespace.h"
#include "net/wiring/survey.h"

namespace runcell::executor::vm {

// The stand-in's part: engines may fill the namespace between `create` and `start`.
class NetworkBarrier {
public:
    NetworkBarrier(Channel agent, const Fd& proc, bool host_network);

    bool has_news() const { return survey_ && survey_->sees_anything(); }
    void pass();  // Returns once the guest has all that the namespace has, and skips none of its rules.

    std::vector<int> descriptors() const;

private:
    Channel agent_;
    std::optional<net::QuickSurvey> survey_;
};

class Network {
public:
    explicit Network(const oci::Namespaces& namespaces);

    NetworkBarrier take_barrier(const Fd& proc) {
        return {std::move(agent_), proc, host_network_};
    }  // In the stand-in.

    void start_agent(const Subject& subject, const Launch& launch, const Creation& creation,
                     const Process& first);

    // The guest needs its interfaces before the container is made, for the sysctls that name them.
    void await_agent(bool has_news, Timeout timeout);

private:
    const oci::Namespaces& namespaces_;
    bool host_network_;
    Channel agent_, far_end_;
};

}  // namespace runcell::executor::vm
