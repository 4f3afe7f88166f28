#include "net/relay/resolver_relay.h"

#include <algorithm>

namespace runcell::net {

void ResolverRelay::ask(const protocol::Datagram& query) {
    auto client = std::ranges::find_if(clients_, [&](const Client& known) {
        return known.resolver == query.resolver && known.address == query.client;
    });
    if (client == clients_.end()) {
        Fd socket = open(SOCK_DGRAM, query.resolver);
        if (!socket) return;
        if (clients_.size() == client_limit) clients_.pop_front();
        client = clients_.insert(clients_.end(), {query.resolver, query.client, std::move(socket)});
        client->watch =
            loop_.watch(client->socket, EPOLLIN, [this, client](std::uint32_t) { pass_on_answer(*client); });
    }
    clients_.splice(clients_.end(), clients_, client);
    ::send(client->socket.get(), query.bytes.data(), query.bytes.size(), 0);
}

Fd ResolverRelay::dial(const Endpoint& resolver) const {
    return open(SOCK_STREAM, resolver);
}

Fd ResolverRelay::open(int type, const Endpoint& resolver) const try {
    return allows(resolver) ? open_client(type, resolver) : Fd();
} catch (const SystemError&) {
    return {};
}

void ResolverRelay::pass_on_answer(const Client& client) const {
    char buffer[protocol::datagram_limit];
    const ssize_t count = ::recv(client.socket.get(), buffer, sizeof buffer, MSG_TRUNC);
    if (count < 0 || static_cast<std::size_t>(count) > sizeof buffer) return;
    on_answer_({client.resolver, client.address, std::string(buffer, count)});
}

}  // namespace runcell::net
