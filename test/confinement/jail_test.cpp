#include "sandbox/jail.h"

#include <unistd.h>

#include <csignal>

#include "base/file.h"
#include "base/socket.h"
#include "test/support/scratch.h"

namespace runcell::sandbox {
namespace {

using test::FailsWith;

// A shell in a jail, with a socket on its descriptor 9 as well as for its output.
class Jailed : public testing::Test {
protected:
    void SetUp() override {
        if (::geteuid() != 0) GTEST_SKIP() << "not every host lets an ordinary user make namespaces";
    }

    JailedProgram shell(const std::string& script) const {
        return {.program = real_path("/bin/bash"),
                .arguments = {"bash", "-c", format("exec 9<&{}; {}", inside.get(), script)},
                .descriptors = {inside.get()},
                .output = inside.get()};
    }

    std::string read_line() const {
        std::string line;
        for (char byte = 0; read_some(outside.get(), {&byte, 1}) == 1 && byte != '\n';) line += byte;
        return line;
    }

    std::pair<Fd, Fd> ends = make_socket_pair();
    Fd inside = duplicate(Fd(std::move(ends.first)).get(), 20);
    Fd& outside = ends.second;
};

TEST_F(Jailed, SeesItsInputsAndThenNothing) {
    const test::Scratch scratch;
    scratch.write("private", "secret\n");
    ASSERT_EQ(::chmod((scratch / "private").c_str(), 0600), 0);
    JailedProgram jailed = shell("read word </input; echo $word $UID $$ /etc/*; read <&9; echo /*; exit 5");
    jailed.inputs = {{"input", scratch / "private"}};

    Jail jail(jailed);
    inside = Fd();
    EXPECT_EQ(read_line(), "secret 65533 2 /etc/ld.so.cache");
    jail.empty_root();
    write_all(outside.get(), "\n");
    EXPECT_EQ(read_line(), "/*");
    EXPECT_EQ(jail.warden().peek_status(), 5);
}

TEST_F(Jailed, HoldsNoOtherDescriptorAndEndsWithTheJail) {
    Pipe other = make_pipe();
    ASSERT_EQ(::fcntl(other.write.get(), F_SETFD, 0), 0);
    {
        const Jail jail(shell("echo up; read <&9"));
        inside = Fd();
        other.write = Fd();
        EXPECT_EQ(read_line(), "up");
        EXPECT_EQ(read_to_end(other.read.get()), "");
    }
    EXPECT_EQ(read_to_end(outside.get()), "");
}

TEST_F(Jailed, EndsWhenItsOwnerIsKilled) {
    Child owner = spawn({}, [&](Channel& parent) {
        const Jail jail(shell("echo up; read <&9"));
        parent.send(Done{});
        return ::pause();
    });
    owner.channel.receive<Done>();
    inside = Fd();
    EXPECT_EQ(read_line(), "up");
    owner.process.signal(SIGKILL);
    EXPECT_EQ(owner.process.reap(), 128 + SIGKILL);
    EXPECT_EQ(read_to_end(outside.get()), "");
}

TEST_F(Jailed, SaysWhyItCannotStart) {
    JailedProgram jailed = shell("");
    jailed.program = "/usr/bin/no-such-program";
    EXPECT_THAT([&] { Jail{jailed}; }, FailsWith("exec /usr/bin/no-such-program: no such file"));
}

}  // namespace
}  // namespace runcell::sandbox
