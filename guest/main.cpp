// The guest's init. It readies the system, then serves the host until the machine is taken away.
#include <cstdlib>
#include <exception>

#include "guest/server.h"
#include "guest/system.h"
#include "guest/vsock.h"
#include "protocol/templates.h"

int main(int /*argc*/, char** argv) {
    using namespace runcell;
    if (std::string_view(argv[0]) == protocol::rehearsal_program) return 0;
    try {
        guest::prepare_system();
        guest::Server server;
        guest::undo_sizing_at_boot();
        guest::call_host(protocol::ready_port);
        if (std::getenv(protocol::template_variable) != nullptr) guest::prepare_for_cloning();
        server.run();
    } catch (const std::exception& error) {
        guest::report_to_console(error.what());
    }
    return 1;  // The kernel panics, and the monitor reports the console's tail.
}
