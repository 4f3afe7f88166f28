#include "proxy/link.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

namespace runcell::proxy {

void await(const Fd& socket, short events) {
    pollfd state{socket.get(), events, 0};
    const auto limit = static_cast<int>(std::chrono::milliseconds(patience).count());
    if (check(uninterrupted([&] { return ::poll(&state, 1, limit); }), "wait") == 0)
        fail("there was no answer in {} s", patience.count());
}

SSL* Link::begin_tls(const Context& context) {
    tls_.reset(require(::SSL_new(context.get()), "set up TLS"));
    require(::SSL_set_fd(tls_.get(), socket_.get()), "set up TLS");
    return tls_.get();
}

bool Link::must_wait(long result, short unless_tls_says) {
    const int error = tls_ ? ::SSL_get_error(tls_.get(), static_cast<int>(result)) : SSL_ERROR_NONE;
    const bool waits = tls_ ? error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE
                            : result < 0 && (errno == EAGAIN || errno == EINTR);
    if (waits)
        wanted_ = static_cast<short>(wanted_ | (!tls_                          ? unless_tls_says
                                                : error == SSL_ERROR_WANT_READ ? POLLIN
                                                                               : POLLOUT));
    return waits;
}

void Link::shake_hands() {
    for (int result = 0; (result = ::SSL_do_handshake(tls_.get())) != 1; await(socket_, take_wanted())) {
        if (must_wait(result, 0)) continue;
        const long verdict = ::SSL_get_verify_result(tls_.get());
        const std::string cause = last_openssl_error();
        if (verdict != X509_V_OK)
            fail("its certificate is not trusted: {}", ::X509_verify_cert_error_string(verdict));
        fail("TLS failed: {}", cause);
    }
}

std::string_view Link::protocol() const {
    const unsigned char* name = nullptr;
    unsigned size = 0;
    if (tls_) ::SSL_get0_alpn_selected(tls_.get(), &name, &size);
    return {reinterpret_cast<const char*>(name), size};
}

std::size_t Link::read(std::span<char> room) {
    ::ERR_clear_error();
    const long count = tls_ ? ::SSL_read(tls_.get(), room.data(), static_cast<int>(room.size()))
                            : ::read(socket_.get(), room.data(), room.size());
    if (count > 0) return count;
    has_ended_ = !must_wait(count, POLLIN);
    is_cut_off_ =
        has_ended_ && (tls_ ? (::SSL_get_shutdown(tls_.get()) & SSL_RECEIVED_SHUTDOWN) == 0 : count < 0);
    return 0;
}

std::size_t Link::write(std::string_view bytes) {
    ::ERR_clear_error();
    const long count = tls_ ? ::SSL_write(tls_.get(), bytes.data(), static_cast<int>(bytes.size()))
                            : ::write(socket_.get(), bytes.data(), bytes.size());
    if (count > 0) return count;
    is_deaf_ = !must_wait(count, POLLOUT);
    return 0;
}

// TLS tells an end from a cut, and the other side should be able to as well.
void Link::end_output(bool is_whole) {
    if (std::exchange(is_deaf_, true)) return;
    if (tls_ && is_whole) ::SSL_shutdown(tls_.get());
    ::shutdown(socket_.get(), SHUT_WR);
}

}  // namespace runcell::proxy
