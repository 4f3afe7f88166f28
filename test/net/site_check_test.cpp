#include "net/policy/site_check.h"

#include <gmock/gmock.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/format.h"

namespace runcell::net {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using Verdict = SiteCheck::Verdict;

std::string big_endian(std::size_t value, std::size_t size) {
    std::string bytes;
    while (size-- > 0) bytes += static_cast<char>(value >> 8 * size);
    return bytes;
}

std::string counted(const std::string& bytes, std::size_t size) {
    return big_endian(bytes.size(), size) + bytes;
}

// In records of at most this size.
std::string hello(const std::string& name, std::size_t record_size = 1000) {
    const std::string names = name.empty() ? "" : "\0\0"s + counted(counted('\0' + counted(name, 2), 2), 2);
    const std::string message =
        '\1' + counted(std::string(34, 'r') + counted("id", 1) + counted("cs", 2) + counted("c", 1) +
                           counted("\0\x15"s + counted("padding", 2) + names, 2),
                       3);
    std::string records;
    for (std::size_t at = 0; at < message.size(); at += record_size)
        records += "\x16\3\1" + counted(message.substr(at, record_size), 2);
    return records;
}

std::string request(const std::string& host, const std::string& more = "\r\n") {
    return format("POST / HTTP/1.1\r\nHost: {}\r\n{}", host, more);
}

// The same, whether it comes at once or byte by byte. "?" stands for a refusal.
std::vector<std::string> sites_in(const std::string& stream, std::uint16_t port = 8000) {
    std::vector<std::string> results[2];
    for (const bool whole : {false, true}) {
        SiteReader reader(port);
        try {
            for (std::size_t at = 0, size = whole ? stream.size() : 1; at < stream.size(); at += size)
                std::ranges::copy(reader.read(stream.substr(at, size)), std::back_inserter(results[whole]));
        } catch (const std::runtime_error&) {
            results[whole] = {"?"};
        }
    }
    EXPECT_EQ(results[0], results[1]);
    return results[0];
}

TEST(SiteReader, FindsTheNameOfAHelloAndOfEveryRequest) {
    EXPECT_THAT(sites_in(hello("A.test.", 3) + "anything"), ElementsAre("a.test"));
    EXPECT_THAT(sites_in("\r\n" + request("a:80", "Content-Length: 9\r\n\r\nHost: b\n\n") +
                         request("c", "Transfer-Encoding: chunked\r\n\r\n2\r\n\n\n\r\n0\r\n\r\n") +
                         "GET http://d/ HTTP/1.1\r\nhOST: e\r\nHost: f\r\n\r\n"),
                ElementsAre("a", "c", "e", "f", "d"));
    EXPECT_THAT(sites_in(request("a", "Upgrade: websocket\r\n\r\n") + request("b")), ElementsAre("a", "b"));
    EXPECT_THAT(sites_in(request("a", "Upgrade: websocket\r\n\r\n") + "\x81 any\n"), ElementsAre("a"));
    EXPECT_THAT(sites_in("SSH-2.0-client\r\n\0\n"s), ElementsAre());
}

TEST(SiteReader, RefusesWhatAServerMightReadOtherwise) {
    for (const std::string& stream :
         {hello(""), "GET / HTTP/1.1\nHost: a\n\n"s, "GET / HTTP/1.0\r\n\r\n"s, "GET http://b/\r\n"s,
          "PRI * HTTP/2.0\r\n\r\n"s, request("a", "Transfer-Encoding: chunked\r\n\r\n0\n\n"),
          request("a", "Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n"),
          request("a", "Transfer-Encoding: other\r\n\r\n"), request("a", "Host : b\r\n\r\n"),
          request("a", "X: y\rHost: b\r\n\r\n")})
        EXPECT_THAT(sites_in(stream), ElementsAre("?")) << stream;
    EXPECT_THAT(sites_in("SSH-2.0-client\r\n", 443), ElementsAre("?"));
}

class CheckedConnection : public testing::Test {
protected:
    static constexpr std::uint32_t first = UINT32_MAX - 10;  // The numbers wrap.

    CheckedConnection() { check.sees_acceptance(from_server(0)); }

    Packet segment(std::uint32_t number, std::uint32_t acknowledged, int flags, const std::string& payload) {
        bytes_ = "port" + big_endian(number, 4) + big_endian(acknowledged, 4) +
                 big_endian(5 << 12 | flags, 2) + "wwccuu" + payload;
        return {.protocol = IPPROTO_TCP, .source_port = 1234, .destination_port = 80, .transport = bytes_};
    }

    Packet from_server(std::size_t received) {
        Packet packet = segment(0, static_cast<std::uint32_t>(first + received), TH_ACK, "");
        std::swap(packet.source_port, packet.destination_port);
        return packet;
    }

    Verdict send(std::size_t offset, const std::string& payload, int flags = TH_ACK) {
        return check.sees_going_out(segment(static_cast<std::uint32_t>(first + offset), 0, flags, payload),
                                    [](const std::string& site) { return site == "good"; });
    }

    SiteCheck check;

private:
    std::string bytes_;
};

TEST_F(CheckedConnection, TheServerGetsOnlyTheBytesThatWereRead) {
    const std::string good = hello("good"), evil = hello("evil");
    EXPECT_EQ(send(10, evil.substr(10)), Verdict::drop);
    EXPECT_EQ(send(0, evil, TH_SYN), Verdict::drop);
    EXPECT_EQ(send(0, good, TH_ACK | TH_URG), Verdict::drop);
    EXPECT_EQ(send(0, good.substr(0, 20)), Verdict::pass);
    EXPECT_EQ(send(5, good.substr(5)), Verdict::pass);
    EXPECT_EQ(send(0, evil), Verdict::drop);  // The first may have had a wrong checksum.
    EXPECT_EQ(send(0, "", TH_SYN), Verdict::pass);
    check.sees_acceptance(from_server(0));
    EXPECT_EQ(send(0, evil), Verdict::drop);
    check.sees_coming_in(from_server(good.size()));
    EXPECT_EQ(send(good.size() + 100, "anything"), Verdict::pass);
}

TEST_F(CheckedConnection, NothingFollowsARefusal) {
    const std::string good = request("good");
    EXPECT_EQ(send(0, good), Verdict::pass);
    check.sees_coming_in(from_server(good.size()));
    EXPECT_EQ(send(good.size(), request("evil")), Verdict::refuse);
    EXPECT_EQ(send(good.size(), good), Verdict::refuse);
}

}  // namespace
}  // namespace runcell::net
