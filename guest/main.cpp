// The guest's init. It readies the system, then serves the host until the machine is taken away.
#include <exception>

#include "guest/server.h"
#include "guest/system.h"

int main() {
    using namespace runcell;
    try {
        guest::prepare_system();
        guest::Server server;
        guest::undo_sizing_at_boot();
        server.run();
    } catch (const std::exception& error) {
        guest::report_to_console(error.what());
    }
    return 1;  // The kernel panics, and the monitor reports the console's tail.
}
