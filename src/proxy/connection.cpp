#include "proxy/connection.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/byte_reader.h"
#include "net/policy/localhost.h"
#include "net/policy/lookup.h"
#include "proxy/exchange.h"
#include "proxy/link.h"

namespace runcell::proxy {
namespace {

constexpr char tls_handshake = 22;

const unsigned char* bytes_of(std::string_view text) {
    return reinterpret_cast<const unsigned char*>(text.data());
}

class Connection {
public:
    Connection(Fd from_workload, const Site& site, Services& services) : site_(site), services_(services) {
        set_nonblocking(from_workload);
        links_[client] = Link(std::move(from_workload));
    }

    void serve(const Context& serving) {
        await(links_[client].socket(), POLLIN);
        char start[3] = {};
        if (::recv(links_[client].socket().get(), start, sizeof start, MSG_PEEK) <= 0) return;
        bool is_http2 = std::string_view(start, sizeof start) == "PRI";
        if (start[0] == tls_handshake) {
            SSL* const tls = links_[client].begin_tls(serving);
            SSL_set_app_data(tls, this);
            ::SSL_set_accept_state(tls);
            links_[client].shake_hands();
            call_server(true, {});
            is_http2 = links_[client].protocol() == "h2";
        } else {
            call_server(false, {});
        }
        if (refusal_) return end_with(as_http1_reply(*refusal_));
        carry(*(is_http2 ? make_http2_exchange(site_) : make_http1_exchange(site_)));
    }

    // Both sides then speak the same version, so nothing needs translating.
    std::string_view choose_protocol(ByteReader offered) {
        std::string known;
        while (!offered.rest().empty()) {
            const std::string_view name = offered.counted(1).rest();
            if (name == "h2" || name == "http/1.1")
                known.append(1, static_cast<char>(name.size())).append(name);
        }
        call_server(true, known);
        return refusal_ ? "" : links_[server].protocol();
    }

private:
    std::vector<net::Endpoint> endpoints() const {
        const auto& [host, port] = site_.place;
        if (site_.place.is_localhost())
            return {net::localhost_endpoints(port)[0], net::localhost_endpoints(port)[1]};
        std::vector<net::Endpoint> found;
        const std::scoped_lock lock(services_.lookups_mutex);
        for (const bool v6 : {false, true}) {
            services_.lookups.send(net::Lookup{host, v6});
            for (const net::Address& address : services_.lookups.receive<net::LookupResult>().addresses)
                found.push_back(net::parse_endpoint(net::to_string(address), port));
        }
        return found;
    }

    Fd dial(bool with_tls) const {
        std::string failure = "its name does not resolve";
        for (const net::Endpoint& endpoint : endpoints()) {
            if (!with_tls && !net::is_loopback(endpoint))
                throw Refusal(Refusal::forbidden,
                              "a secret goes only over TLS, or to the loopback: use https");
            try {
                Fd socket = net::open_client(SOCK_STREAM, endpoint);
                await(socket, POLLOUT);
                int code = 0;
                socklen_t size = sizeof code;
                check(::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &code, &size), "connect");
                if (code == 0) return socket;
                failure = describe_errno(code);
            } catch (const std::runtime_error& error) {
                failure = error.what();
            }
        }
        fail("{}", failure);
    }

    void begin_tls(std::string_view protocols) {
        const char* const host = site_.place.host.c_str();
        SSL* const tls = links_[server].begin_tls(services_.calling);
        require(::SSL_set1_host(tls, host), "set up TLS");
        if (!net::parse_address(host))
            require(::SSL_ctrl(tls, SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name,
                               const_cast<char*>(host)),
                    "set up TLS");
        require(::SSL_set_alpn_protos(tls, bytes_of(protocols), static_cast<unsigned>(protocols.size())) == 0,
                "set up TLS");
        ::SSL_set_connect_state(tls);
        links_[server].shake_hands();
    }

    // Only the first call does anything.
    void call_server(bool with_tls, std::string_view protocols) {
        if (refusal_ || links_[server].socket()) return;
        try {
            links_[server] = Link(dial(with_tls));
            if (with_tls) begin_tls(protocols);
        } catch (const Refusal& refusal) {
            refusal_ = refusal;
        } catch (const std::runtime_error& error) {
            refusal_.emplace(Refusal::bad_gateway, format("{}: {}", site_.place.host, error.what()));
        }
        const std::scoped_lock lock(services_.logs_mutex);
        (refusal_ ? services_.refused : services_.reached)
            .note("secret", format("{}:{}", site_.place.host, site_.place.port));
    }

    // What the client still sends is read, since a close with unread bytes could cost it the answer.
    void end_with(std::string_view rest, bool is_whole = true) {
        Link& link = links_[client];
        while (!rest.empty() && !link.is_deaf()) {
            rest.remove_prefix(link.write(rest));
            if (const short events = link.take_wanted()) await(link.socket(), events);
        }
        link.end_output(is_whole);
        for (char unread[4096]; !link.has_ended();) {
            if (link.read(unread) == 0 && !link.has_ended()) await(link.socket(), link.take_wanted());
        }
    }

    // Says whether anything moved.
    bool move_bytes(Exchange& exchange, Side side) {
        Link& link = links_[side];
        std::string& output = exchange.output[side];
        const std::size_t written = link.is_deaf() ? output.size() : output.empty() ? 0 : link.write(output);
        output.erase(0, written);
        exchange.refill();
        if (link.has_ended() || exchange.output[other_than(side)].size() >= Exchange::backlog_limit)
            return written > 0;
        char room[16 << 10];
        const std::size_t count = link.read(room);
        if (count > 0) exchange.receive(side, {room, count});
        if (link.has_ended() && side == server) exchange.receive_end_of_server();
        return written > 0 || count > 0 || link.has_ended();
    }

    void carry(Exchange& exchange) {
        try {
            while (!links_[client].is_deaf() &&
                   (!links_[server].has_ended() || (exchange.owes_client() && !links_[client].has_ended()))) {
                const bool from_client = move_bytes(exchange, client),
                           from_server = move_bytes(exchange, server);
                if (links_[client].has_ended() && exchange.output[server].empty())
                    links_[server].end_output(!links_[client].is_cut_off());
                pollfd waits[2] = {};
                for (const Side side : {client, server}) {
                    const short events = links_[side].take_wanted();
                    waits[side] = {events != 0 ? links_[side].socket().get() : -1, events, 0};
                }
                if (!from_client && !from_server && (waits[client].fd >= 0 || waits[server].fd >= 0))
                    ::poll(waits, 2, -1);
            }
        } catch (const std::runtime_error&) {
            // The exchange has told the client what it could.
        }
        const bool is_whole = !links_[server].is_cut_off();
        links_[server] = Link();
        end_with(exchange.output[client], is_whole);
    }

    const Site& site_;
    Services& services_;
    std::array<Link, 2> links_;
    std::optional<Refusal> refusal_;
};

int on_protocols(SSL* tls, const unsigned char** chosen, unsigned char* chosen_size,
                 const unsigned char* offered, unsigned size, void* /*argument*/) try {
    const std::string_view name =
        static_cast<Connection*>(SSL_get_app_data(tls))
            ->choose_protocol(ByteReader({reinterpret_cast<const char*>(offered), size}));
    *chosen = bytes_of(name);
    *chosen_size = static_cast<unsigned char>(name.size());
    return name.empty() ? SSL_TLSEXT_ERR_NOACK : SSL_TLSEXT_ERR_OK;
} catch (const std::exception&) {
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

}  // namespace

void follow_servers_protocol(const Context& serving) {
    ::SSL_CTX_set_alpn_select_cb(serving.get(), on_protocols, nullptr);
}

void serve_connection(Fd from_workload, const Site& site, const Context& serving, Services& services) try {
    Connection(std::move(from_workload), site, services).serve(serving);
} catch (const std::exception&) {
    // The client sees its connection end.
}

}  // namespace runcell::proxy
