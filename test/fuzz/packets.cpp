// Any packets from a workload, to a policy filter that allows one address and port.
#include "base/file.h"
#include "base/socket.h"
#include "net/policy/policy_filter.h"
#include "test/fuzz/fuzzer.h"

namespace runcell::fuzz {

void run(Input& input) {
    using namespace net;
    using namespace std::string_literals;
    static const Policy policy{{Rule::parse("192.0.2.1:80"), Rule::parse("*.a")}};
    EventLoop loop;
    std::pair<Fd, Fd> lookups = make_socket_pair();
    PolicyFilter policy_filter(loop,
                               {policy, Channel(std::move(lookups.first)), open_file("/dev/null", O_WRONLY),
                                open_file("/dev/null", O_WRONLY)},
                               parse_address("198.19.254.2"));
    while (input.remaining_bytes() > 0) {
        const std::string query_header =
            "\x45\0\xff\xff\0\0\0\0\0\x11\0\0selfpeer\0\1\0\x35\0\0\0\0id\0\0\0\1\0\0\0\0\0\0"s;
        const std::string bytes =
            (input.ConsumeBool() ? query_header : "") + input.ConsumeRandomLengthString(400);
        const auto hear = [](const std::string& reply) {
            require(Packet::parse(reply).has_value(), "a reply is a packet");
        };
        if (!policy_filter.lets_out(bytes, hear)) continue;
        const bool is_allowed =
            bytes[0] == 0x45 && bytes.substr(16, 4) == "\xc0\0\2\1"s && bytes.substr(22, 2) == "\0\x50"s;
        require(is_allowed || (bytes[6] == 58 && bytes[0] != 0x45),
                "only that, and the search for neighbours, gets out");
    }
}

}  // namespace runcell::fuzz
