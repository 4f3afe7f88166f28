#include "executor/vm/broker/client.h"

#include "base/log.h"
#include "base/socket.h"
#include "executor/vm/broker/broker.h"

namespace runcell::executor::vm {

// The supervisor may be waiting for this very process, so its answer may have to be left for the next time.
void BrokerClient::start() {
    if (!std::exchange(has_asked_, true)) send_all(supervisor_.socket(), "b");
    if (!wait_readable({supervisor_.socket().get()}, std::chrono::seconds(20))) fs::refuse(ETIMEDOUT);
    has_asked_ = false;
    supervisor_.receive<Done>();
    broker_ = Channel(supervisor_.take_fd());
}

Fd BrokerClient::open(const Fd& top, const fs::Endpoint& endpoint) {
    const std::lock_guard lock(mutex_);
    int error = 0;
    Fd opened;
    try {
        // It speaks only when it is asked, so it has ended.
        if (!broker_.socket() || wait_readable({broker_.socket().get()}, std::chrono::milliseconds(0)))
            start();
        broker_.send(endpoint, {top.get()});
        error = broker_.receive<BrokerReply>().error;
        if (error == 0) opened = broker_.take_fd();
        broker_.receive<Done>();
    } catch (const std::runtime_error& failure) {
        broker_ = Channel();
        if (!std::exchange(has_warned_, true))
            log::warning(format("reach a socket or FIFO of the host's: {}", failure.what()));
        fs::refuse(EIO);
    }
    if (error != 0) fs::refuse(error);
    return opened;
}

}  // namespace runcell::executor::vm
