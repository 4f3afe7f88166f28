// Whatever a guest's init could say to a command, a stand-in or a network helper.
#include <algorithm>

#include "base/async_channel.h"
#include "base/channel.h"
#include "base/field.h"
#include "base/socket.h"
#include "executor/vm/control/guest_reports.h"
#include "net/endpoint.h"
#include "protocol/network.h"
#include "test/fuzz/fuzzer.h"

namespace runcell::fuzz {
namespace {

void require_plain(std::string_view text) {
    const auto is_control = [](unsigned char byte) { return byte < ' ' || byte == 0x7f; };
    require(std::ranges::none_of(text, is_control), "a guest's text has no control characters once shown");
    require(text.find("\xc2\x9b") == std::string_view::npos, "nor an eight-bit one");
}

template <class T>
T decode_exactly(std::string_view bytes) {
    T message = decode<T>(bytes);
    require(encode(message) == bytes, "a message has one encoding");
    return message;
}

Fd socket_that_says(const std::string& bytes) {
    std::pair<Fd, Fd> ends = make_socket_pair();
    send_all(ends.first, bytes);
    return std::move(ends.second);
}

void hear_events(const std::string& bytes) {
    Channel channel(socket_that_says(bytes), protocol::reply_limit);
    for (;;) channel.receive<protocol::Event>();
}

void hear_channel(const std::string& bytes) {
    EventLoop loop;
    const auto hear = [](std::string_view message) {
        const auto report = decode_exactly<protocol::NetworkReport>(message);
        const auto* listening = std::get_if<protocol::Listening>(&report);
        if (listening == nullptr) return;
        for (const net::Endpoint& endpoint : listening->endpoints)
            require_plain(net::to_string(net::SocketAddress(endpoint).endpoint()));
    };
    AsyncChannel channel(loop, protocol::guest_message_limit, hear, [&] { loop.stop(); });
    channel.attach(socket_that_says(bytes));
    loop.run();
}

void hear_phases(const std::string& bytes) {
    phases::begin("runtime");
    phases::adopt_from_guest(decode_exactly<protocol::Spawned>(bytes).phases);
    for (const phases::Span& span : phases::recorded()) require_plain(span.name);
}

void hear_processes(const std::string& bytes) {
    const auto processes = decode_exactly<std::vector<protocol::ProcessEntry>>(bytes);
    const std::vector<std::string> channels = split(executor::vm::table_of(processes), '\n');
    require(channels.size() == processes.size() + 1, "a process has one line");
    for (const std::string& channel : channels) require_plain(channel);
}

void hear_statistics(const std::string& bytes) {
    const Json statistics = executor::vm::parse_statistics(bytes);
    require_plain(statistics.dump());
    require_plain(Field(statistics)["memory"].json().dump());
}

void hear_failure(const std::string& bytes) {
    require_plain(printable(bytes));
}

void hear_dial(const std::string& bytes) {
    decode_exactly<protocol::DialSocket>(bytes);
}

}  // namespace

void run(Input& input) {
    const auto hear = input.PickValueInArray(
        {hear_events, hear_channel, hear_phases, hear_processes, hear_statistics, hear_failure, hear_dial});
    accepts([&] { hear(input.ConsumeRemainingBytesAsString()); });
}

}  // namespace runcell::fuzz
