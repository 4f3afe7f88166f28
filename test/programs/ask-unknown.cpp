// ask-unknown STATE_FOLDER ID: sends a VM's monitor and guest what only a later release could, and prints how
// each answers. The process that the guest is sent an unknown command for must then run.
#include <cstdio>

#include "base/file.h"
#include "executor/vm/control/guest_link.h"

namespace {

using namespace runcell;

void ask(Channel& server, const auto& message) try {
    server.send(message);
    server.receive<Done>(std::chrono::seconds(60));
    std::puts("accepted");
} catch (const PeerFailed& refusal) {
    std::puts(refusal.what());
}

}  // namespace

int main(int /*count*/, char** arguments) try {
    constexpr std::uint8_t unknown_kind = 200;
    executor::vm::GuestLink link(open_folder(arguments[1]), std::chrono::seconds(60));
    ask(link.monitor(), unknown_kind);
    link.ask_monitor(protocol::AreYouThere{});

    Channel guest = link.connect();
    ask(guest, unknown_kind);

    guest = link.connect();
    guest.send(
        protocol::Request(protocol::ExecProcess{arguments[2], R"({"args": ["/bin/true"], "cwd": "/"})"}));
    guest.receive<protocol::Spawned>();
    ask(guest, unknown_kind);
    guest.send(protocol::Command(protocol::StartProcess{}));
    std::get<protocol::Started>(guest.receive<protocol::Event>());
    std::printf("exited with %d\n", std::get<protocol::Exited>(guest.receive<protocol::Event>()).status);
} catch (const std::exception& error) {
    std::puts(error.what());
    return 1;
}
