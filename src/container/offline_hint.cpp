#include "container/offline_hint.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace runcell::container {
namespace {

// The table has a line of names and then one of values for each protocol.
bool has_counted(const std::vector<std::string>& table, std::string_view counter) {
    for (std::size_t line = 0; line + 1 < table.size(); line += 2) {
        const std::vector<std::string> names = split(table[line], ' '), values = split(table[line + 1], ' ');
        const std::size_t column = std::ranges::find(names, counter) - names.begin();
        if (column < names.size() && column < values.size()) return values[column] != "0";
    }
    return false;
}

}  // namespace

std::string offline_hint(bool has_failed) try {
    const std::vector<std::string> table = split(read_file("/proc/net/snmp"), '\n');
    // Many a test knocks at a port until its own server is up.
    const bool sought_way_out = has_counted(table, "OutNoRoutes"),
               knocked = has_failed && has_counted(table, "AttemptFails");
    if ((!sought_way_out && !knocked) || split(read_file("/proc/net/route"), '\n').size() > 1) return {};
    return sought_way_out ? "runcell: the command tried to connect, and has no network: give it one with "
                            "--allow HOST, or --allow all\n"
                          : "runcell: a connection to localhost was refused: for a server on the host, give "
                            "--allow localhost:PORT\n";
} catch (const SystemError&) {
    return {};
}

}  // namespace runcell::container
