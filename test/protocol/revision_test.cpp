#include "protocol/monitor.h"
#include "protocol/start.h"

namespace runcell::protocol {
namespace {

// The size of each kind with nothing in it, in the order of their places.
template <class... Kinds>
std::vector<std::size_t> sizes_of(const std::variant<Kinds...>& /*any*/) {
    return {encode(Kinds{}).size()...};
}

using Sizes = std::vector<std::size_t>;

// If this fails, running containers and checkpoints no longer understand us. Only add to the end of a list.
TEST(Messages, AreEncodedAsTheyWereReleased) {
    EXPECT_EQ(sizes_of(Request()), (Sizes{143, 32, 16, 13, 16, 8, 8, 9, 8}));
    EXPECT_EQ(sizes_of(Command()), (Sizes{9, 4, 4, 8}));
    EXPECT_EQ(sizes_of(Event()), (Sizes{0, 8, 0, 1}));
    EXPECT_EQ(sizes_of(NetworkOrder()), (Sizes{64, 8, 48, 0}));
    EXPECT_EQ(sizes_of(NetworkReport()), (Sizes{8, 8, 28, 48, 8}));
    EXPECT_EQ(sizes_of(MonitorRequest()), (Sizes{0, 0, 32, 32, 8, 32, 0, 0, 3, 2, 58, 0, 26, 0, 0, 0, 0}));
    EXPECT_EQ(sizes_of(std::variant<Spawned, Held, ResumeContainer, DialSocket, ProcessEntry, SharedFolder,
                                    Stream, Link, NetworkEntry, Start>()),
              (Sizes{16, 1, 112, 28, 36, 24, 10, 29, 14, 8}));
}

}  // namespace
}  // namespace runcell::protocol
