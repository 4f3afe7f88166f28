// A stream socket that does not block, with or without TLS.
#pragma once

#include <span>

#include "base/fd.h"
#include "proxy/openssl.h"

namespace runcell::proxy {

inline constexpr std::chrono::seconds patience(30);  // For each step of setting a connection up.

void await(const Fd& socket, short events);  // Throws if that takes too long.

class Link {
public:
    Link() = default;
    explicit Link(Fd socket) : socket_(std::move(socket)) {}

    const Fd& socket() const { return socket_; }

    SSL* begin_tls(const Context& context);
    void shake_hands();
    std::string_view protocol() const;  // What ALPN chose, if anything.

    // These two return 0 if they must wait, for what `wanted` then says.
    std::size_t read(std::span<char> room);
    std::size_t write(std::string_view bytes);
    short take_wanted() { return std::exchange(wanted_, 0); }

    bool has_ended() const { return has_ended_; }    // It has no more to read.
    bool is_cut_off() const { return is_cut_off_; }  // And perhaps not all was read.
    bool is_deaf() const { return is_deaf_; }        // It takes no more.

    void end_output(bool is_whole);

private:
    bool must_wait(long result, short unless_tls_says);

    Fd socket_;
    Owned<SSL, ::SSL_free> tls_;
    short wanted_ = 0;
    bool has_ended_ = false, is_cut_off_ = false, is_deaf_ = false;
};

}  // namespace runcell::proxy
