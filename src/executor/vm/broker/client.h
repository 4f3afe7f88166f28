// The monitor's end of its broker, which it has the supervisor start when it is first needed.
#pragma once

#include <mutex>

#include "base/channel.h"
#include "fs/streams/endpoint.h"

namespace runcell::executor::vm {

class BrokerClient {
public:
    explicit BrokerClient(Fd supervisor) : supervisor_(std::move(supervisor)) {}

    Fd open(const Fd& top, const fs::Endpoint& endpoint);

private:
    void start();

    std::mutex mutex_;
    Channel supervisor_, broker_;
    bool has_asked_ = false, has_warned_ = false;
};

}  // namespace runcell::executor::vm
