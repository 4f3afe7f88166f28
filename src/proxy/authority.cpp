#include "proxy/authority.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/random.h"
#include "net/policy/policy.h"

namespace runcell::proxy {
namespace {

using Bio = Owned<BIO, ::BIO_free>;

EVP_PKEY* make_key() {
    return require(::EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), "make a key");
}

Context make_context(const SSL_METHOD* method) {
    Context context(require(::SSL_CTX_new(method), "set up TLS"));
    SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
    SSL_CTX_set_mode(context.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    ::SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION);
    return context;
}

}  // namespace

Authority::Authority() : key_(make_key()) {
    certificate_ = issue(format("runcell try {:016x}", random_value<std::uint64_t>()), key_,
                         {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                          {NID_key_usage, "critical,keyCertSign"},
                          {NID_subject_key_identifier, "hash"}});
}

Authority::Certificate Authority::issue(const std::string& name, const Key& key,
                                        Extensions extensions) const {
    constexpr long day = 86400;
    constexpr std::string_view action = "make a certificate";
    Certificate made(require(::X509_new(), action));
    X509* const issuer = certificate_ ? certificate_.get() : made.get();
    require(::X509_set_version(made.get(), X509_VERSION_3), action);
    require(::ASN1_INTEGER_set_uint64(::X509_get_serialNumber(made.get()), random_value<std::uint64_t>() | 1),
            action);
    require(::X509_gmtime_adj(::X509_getm_notBefore(made.get()), -day), action);
    require(::X509_gmtime_adj(::X509_getm_notAfter(made.get()), 365 * day), action);
    require(::X509_NAME_add_entry_by_NID(::X509_get_subject_name(made.get()), NID_commonName, MBSTRING_ASC,
                                         reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0),
            action);
    require(::X509_set_issuer_name(made.get(), ::X509_get_subject_name(issuer)), action);
    require(::X509_set_pubkey(made.get(), key.get()), action);
    X509V3_CTX context{};
    ::X509V3_set_ctx(&context, issuer, made.get(), nullptr, nullptr, 0);
    for (const auto& [kind, text] : extensions) {
        const Owned<X509_EXTENSION, ::X509_EXTENSION_free> extension(
            require(::X509V3_EXT_conf_nid(nullptr, &context, kind, text.c_str()), action));
        require(::X509_add_ext(made.get(), extension.get(), -1), action);
    }
    require(::X509_sign(made.get(), key_.get(), ::EVP_sha256()), action);
    return made;
}

std::string Authority::certificate_as_pem() const {
    const Bio text(require(::BIO_new(::BIO_s_mem()), "write a certificate"));
    require(::PEM_write_bio_X509(text.get(), certificate_.get()), "write a certificate");
    char* bytes = nullptr;
    const long size = BIO_get_mem_data(text.get(), &bytes);
    return {bytes, static_cast<std::size_t>(size)};
}

Context Authority::context_for_serving(const std::string& host) const {
    const std::string names = host == "localhost"        ? "DNS:localhost,IP:127.0.0.1,IP:::1"
                              : net::parse_address(host) ? "IP:" + host
                                                         : "DNS:" + host;
    const Key key(make_key());
    const Certificate certificate = issue("runcell proxy", key,
                                          {{NID_basic_constraints, "critical,CA:FALSE"},
                                           {NID_key_usage, "critical,digitalSignature"},
                                           {NID_ext_key_usage, "serverAuth"},
                                           {NID_authority_key_identifier, "keyid"},
                                           {NID_subject_alt_name, names}});
    Context context = make_context(::TLS_server_method());
    require(::SSL_CTX_use_certificate(context.get(), certificate.get()), "set up TLS");
    require(::SSL_CTX_use_PrivateKey(context.get(), key.get()), "set up TLS");
    return context;
}

Context context_for_calling(const std::string& pem) {
    Context context = make_context(::TLS_client_method());
    ::SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
    const Bio text(require(::BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), "read certificates"));
    while (const Owned<X509, ::X509_free> trusted{
        ::PEM_read_bio_X509_AUX(text.get(), nullptr, nullptr, nullptr)})
        require(::X509_STORE_add_cert(::SSL_CTX_get_cert_store(context.get()), trusted.get()),
                "read certificates");
    ::ERR_clear_error();
    return context;
}

}  // namespace runcell::proxy
