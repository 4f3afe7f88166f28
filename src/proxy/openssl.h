#pragma once

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <memory>

#include "base/error.h"

namespace runcell::proxy {

template <auto Free>
struct Freeing {
    void operator()(auto* object) const { Free(object); }
};

template <class T, auto Free>
using Owned = std::unique_ptr<T, Freeing<Free>>;

using Context = Owned<SSL_CTX, ::SSL_CTX_free>;

inline std::string last_openssl_error() {
    const char* reason = ::ERR_reason_error_string(::ERR_peek_last_error());
    ::ERR_clear_error();
    return reason != nullptr ? reason : "the connection was closed";
}

// OpenSSL fails with 0 or null.
auto require(auto result, std::string_view action) {
    if (!result) fail("{}: {}", action, last_openssl_error());
    return result;
}

}  // namespace runcell::proxy
