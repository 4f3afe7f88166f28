#include "net/policy/lookup.h"

#include <netdb.h>

#include <cstring>
#include <memory>

#include "base/background.h"
#include "net/endpoint.h"

namespace runcell::net {
namespace {

LookupResult look_up(const Lookup& request) {
    using Outcome = Question::Outcome;
    if (!is_host_name(request.name)) return {Outcome::no_such_name};
    // For both versions, since a name that has only the other must not be said to be missing.
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* first = nullptr;
    const int error = ::getaddrinfo(request.name.c_str(), nullptr, &hints, &first);
    if (error != 0)
        return {error == EAI_NONAME || error == EAI_NODATA ? Outcome::no_such_name : Outcome::failed};
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, ::freeaddrinfo);
    LookupResult result;
    for (const addrinfo* item = first; item != nullptr; item = item->ai_next) {
        SocketAddress found;
        std::memcpy(found.get(), item->ai_addr, item->ai_addrlen);
        const Address address = address_from(address_bytes(found.endpoint()));
        if (is_v4(address) != request.v6) result.addresses.push_back(address);
    }
    return result;
}

}  // namespace

Child spawn_lookups() {
    return spawn({}, [](Channel& asker) {
        go_into_background("runcell-names", {asker.socket().get()});
        while (const std::optional<Lookup> request = asker.receive_unless_closed<Lookup>())
            asker.send(look_up(*request));
        return 0;
    });
}

}  // namespace runcell::net
