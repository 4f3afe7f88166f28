// A certificate authority for one run. Its key never leaves this process.
#pragma once

#include "proxy/openssl.h"

namespace runcell::proxy {

class Authority {
public:
    Authority();

    std::string certificate_as_pem() const;
    Context context_for_serving(const std::string& host) const;

private:
    using Key = Owned<EVP_PKEY, ::EVP_PKEY_free>;
    using Certificate = Owned<X509, ::X509_free>;
    using Extensions = std::initializer_list<std::pair<int, std::string>>;

    Certificate issue(const std::string& name, const Key& key, Extensions extensions) const;

    Key key_;
    Certificate certificate_;
};

// It verifies servers against the certificates of `pem`.
Context context_for_calling(const std::string& pem);

}  // namespace runcell::proxy
