#include "base/acceptor.h"

#include <sys/resource.h>

#include "base/channel.h"
#include "base/file.h"
#include "base/socket.h"
#include "test/support/scratch.h"

namespace runcell {
namespace {

using namespace std::chrono_literals;

class NoDescriptorsLeft {
public:
    NoDescriptorsLeft() {
        check(::getrlimit(RLIMIT_NOFILE, &usual_), "read the limit");
        const rlimit none{3, usual_.rlim_max};
        check(::setrlimit(RLIMIT_NOFILE, &none), "lower the limit");
    }
    ~NoDescriptorsLeft() { ::setrlimit(RLIMIT_NOFILE, &usual_); }

private:
    rlimit usual_{};
};

TEST(Acceptor, CallersWaitOutAShortageAndTheLoopDoesNotSpin) {
    const test::Scratch scratch;
    const Fd folder = open_folder(scratch.path());
    const Fd listener = listen_at(folder, "socket");
    EventLoop loop;
    Acceptor acceptor(loop);
    int accepted = 0;
    const Acceptor::Watch watch = acceptor.watch(listener, 0, [&](Fd) {
        if (++accepted == 1) throw SystemError(EMFILE, "take the next step");
    });
    const Fd first = connect_at(folder, "socket"), second = connect_at(folder, "socket");
    int turns = 0;
    {
        const NoDescriptorsLeft shortage;
        for (const auto end = std::chrono::steady_clock::now() + 100ms;
             std::chrono::steady_clock::now() < end;)
            turns += loop.run_once(10ms) ? 1 : 0;
        EXPECT_FALSE(accept_or_pause(listener));
    }
    EXPECT_LT(turns, 10);
    EXPECT_EQ(accepted, 0);
    while (accepted < 2) ASSERT_TRUE(loop.run_once(30s));
}

TEST(Channel, StaysInStepWhenADescriptorFindsNoRoom) {
    std::pair<Fd, Fd> ends = make_socket_pair();
    const Channel sender(std::move(ends.first));
    Channel receiver(std::move(ends.second));
    for (const int number : {1, 2}) sender.send(number, {STDIN_FILENO});
    {
        const NoDescriptorsLeft shortage;
        EXPECT_EQ(receiver.receive<int>(), 1);
    }
    EXPECT_THAT([&] { receiver.take_fd(); }, test::FailsWith("too many open files"));
    EXPECT_EQ(receiver.receive<int>(), 2);
    EXPECT_TRUE(receiver.take_fd());
}

}  // namespace
}  // namespace runcell
