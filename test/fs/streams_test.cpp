#include <linux/capability.h>

#include "base/socket.h"
#include "test/fs/guest.h"

namespace runcell::test {
namespace {

using Action = fs::Endpoint::Action;
using Call = fs::StreamCall::Kind;

// A volume of an ordinary user's container, with a broker that notes what it is asked.
struct Streams : testing::Test {
    void SetUp() override {
        ASSERT_EQ(::mkdir((scratch / "folder").c_str(), 0755), 0);
        ASSERT_EQ(::mkfifo((scratch / "folder/fifo").c_str(), 0600), 0);
        guest.files.use_broker([this](const Fd& top, const fs::Endpoint& endpoint) {
            asked.push_back(endpoint);
            return fs::open_endpoint(open_folder("."), top, endpoint);
        });
        guest.files.add_export("volume", open_file(scratch.path(), O_PATH), {{1000}, {1000, 30}},
                               fs::Passthrough::Coherence::at_once);
        folder = guest.lookup(guest.lookup(FUSE_ROOT_ID, "volume").node(), "folder").node();
        fifo = guest.lookup(folder, "fifo").node();
        guest.uid = guest.gid = 1000;
    }

    Reply open(std::uint64_t node, Action action, std::uint32_t how, const std::string& name = "",
               const std::vector<std::uint32_t>& groups = {}) {
        std::string body = bytes(fs::abi::OpenStreamIn{static_cast<std::uint32_t>(action), how, 0600,
                                                       static_cast<std::uint32_t>(groups.size())});
        for (const std::uint32_t group : groups) body += bytes(group);
        return guest.send(fs::abi::open_stream_opcode, node, body + text(name));
    }

    Reply call(const Reply& opened, Call kind) {
        return guest.send(fs::abi::call_stream_opcode, 0,
                          bytes(fs::abi::CallStreamIn{opened.as<fs::StreamAnswer>().value,
                                                      static_cast<std::uint32_t>(kind)}));
    }

    Scratch scratch;
    Guest guest{scratch.path()};
    std::vector<fs::Endpoint> asked;
    std::uint64_t folder = 0, fifo = 0;
};

TEST_F(Streams, TheBrokerIsAskedOnlyForWhatTheContainerCouldBe) {
    EXPECT_EQ(open(fifo, Action::open_fifo, O_RDWR, "", {0, 30, 999}).error, 0);
    ASSERT_EQ(asked.size(), 1);
    EXPECT_EQ(asked[0].path, "/folder/fifo");
    EXPECT_EQ(asked[0].groups, std::vector<std::uint32_t>{30});
    EXPECT_FALSE(asked[0].overrides_modes);
    guest.gid = 0;
    EXPECT_EQ(open(fifo, Action::open_fifo, O_RDWR).error, EACCES);
    guest.uid = 0;
    guest.gid = 1000;
    EXPECT_EQ(open(fifo, Action::open_fifo, O_RDWR).error, EACCES);
    EXPECT_EQ(asked.size(), 1);
}

TEST_F(Streams, AReaderOfTheVolumeMayUseThemButMakeNone) {
    guest.files.grant("volume", {.readers = {{{5}, {5}, 1U << CAP_DAC_OVERRIDE}}});
    guest.uid = guest.gid = 5;
    EXPECT_EQ(open(fifo, Action::open_fifo, O_RDWR).error, 0);
    EXPECT_TRUE(asked.at(0).overrides_modes);
    EXPECT_EQ(open(folder, Action::bind, SOCK_STREAM, "socket").error, EACCES);
    EXPECT_EQ(guest.make_folder(folder, "made").error, EPERM);
}

TEST_F(Streams, NothingElseIsOpenedAndNoNameLeadsElsewhere) {
    scratch.write("folder/file", "");
    ASSERT_EQ(::symlink("fifo", (scratch / "folder/link").c_str()), 0);
    for (const char* name : {"file", "link"})
        EXPECT_EQ(open(guest.lookup(folder, name).node(), Action::open_fifo, O_RDWR).error, ESTALE) << name;
    for (const char* name : {"", "..", "../socket", "/socket"})
        EXPECT_EQ(open(folder, Action::bind, SOCK_STREAM, name).error, EINVAL) << name;
    EXPECT_EQ(open(folder, Action::bind, SOCK_RAW, "socket").error, ESOCKTNOSUPPORT);
    EXPECT_EQ(open(guest.walk("folder/fifo"), Action::open_fifo, O_RDWR).error, EOPNOTSUPP);  // In a root.
}

TEST_F(Streams, DescriptorsThatAPeerSendsAreNotTaken) {
    const Reply listener = open(folder, Action::bind, SOCK_STREAM, "socket");
    const Fd client = connect_at(open_folder(scratch / "folder"), "socket");
    const Reply accepted = call(listener, Call::accept);
    send_all(client, "x", {client.get()});
    const std::size_t before = count_open_descriptors();
    const Reply received = call(accepted, Call::receive);
    EXPECT_EQ(received.body.substr(sizeof(fs::StreamAnswer)), "x");
    EXPECT_EQ(received.as<fs::StreamAnswer>().flags, MSG_CTRUNC);
    EXPECT_EQ(count_open_descriptors(), before);
}

TEST_F(Streams, TheyEndWithTheirExport) {
    const Reply listener = open(folder, Action::bind, SOCK_STREAM, "socket");
    guest.files.remove_export("volume");
    EXPECT_EQ(call(listener, Call::accept).error, EBADF);
    EXPECT_THROW(connect_at(open_folder(scratch / "folder"), "socket"), SystemError);
    EXPECT_TRUE(guest.server.has_events());
}

}  // namespace
}  // namespace runcell::test
