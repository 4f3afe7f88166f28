#include "base/acceptor.h"

#include <sys/socket.h>

#include "base/error.h"

namespace runcell {
namespace {

constexpr std::chrono::milliseconds pause(50);

bool is_shortage(int code) {
    return code == EMFILE || code == ENFILE || code == ENOBUFS || code == ENOMEM;
}

}  // namespace

Acceptor::Acceptor(EventLoop& loop) : loop_(loop), timer_(loop, [this] { wake(); }) {}

Acceptor::Watch Acceptor::watch(const Fd& listener, int flags, Handler handler) {
    auto made = std::make_shared<EventLoop::Watch>();
    *made = loop_.watch(listener, EPOLLIN,
                        [this, socket = listener.get(), flags, handler = std::move(handler),
                         self = std::weak_ptr(made)](std::uint32_t) {
                            Fd connection(::accept4(socket, nullptr, nullptr, flags | SOCK_CLOEXEC));
                            if (!connection) {
                                if (is_shortage(errno)) rest(self.lock());
                                return;
                            }
                            try {
                                handler(std::move(connection));
                            } catch (const SystemError&) {
                                // The caller sees its connection close.
                            }
                        });
    return made;
}

// Unlike a watch that is taken out, one that waits for nothing needs no memory to be put back.
void Acceptor::rest(const Watch& watch) {
    watch->set_events(EPOLLONESHOT);
    resting_.emplace_back(watch);
    timer_.fire_after(pause);
}

void Acceptor::wake() {
    for (const auto& resting : std::exchange(resting_, {})) {
        if (const Watch watch = resting.lock()) watch->set_events(EPOLLIN);
    }
}

Fd accept_or_pause(const Fd& listener) {
    Fd connection(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!connection && is_shortage(errno)) wait_readable({}, pause);
    return connection;
}

}  // namespace runcell
