// One connection of the workload's to a proxied host, from its first byte to its last.
#pragma once

#include <mutex>

#include "base/channel.h"
#include "net/policy/destination_log.h"
#include "proxy/openssl.h"
#include "proxy/site.h"

namespace runcell::proxy {

// What the connections' threads have in common.
struct Services {
    Context calling;
    Channel lookups;
    net::DestinationLog refused, reached;
    std::mutex lookups_mutex, logs_mutex;
};

// Makes the context offer each client only the protocol that the real server has chosen.
void follow_servers_protocol(const Context& serving);

void serve_connection(Fd from_workload, const Site& site, const Context& serving, Services& services);

}  // namespace runcell::proxy
