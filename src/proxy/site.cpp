#include "proxy/site.h"

#include <openssl/evp.h>

#include <algorithm>

#include "base/format.h"
#include "base/text.h"

namespace runcell::proxy {
namespace {

namespace http = net::http;

// `convert` is one of OpenSSL's two. What cannot be decoded gives nothing.
std::string base64(decltype(&::EVP_EncodeBlock) convert, std::string_view text) {
    std::string result(text.size() * 2 + 4, '\0');
    const int size =
        convert(reinterpret_cast<unsigned char*>(result.data()),
                reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size()));
    result.resize(std::max(size, 0));
    return result;
}

std::string replaced(std::string text, std::string_view old_part, std::string_view new_part) {
    for (std::size_t at = 0; (at = text.find(old_part, at)) != std::string::npos; at += new_part.size())
        text.replace(at, old_part.size(), new_part);
    return text;
}

// git and `curl --user` put it in the password of RFC 7617.
std::string with_secret(const std::string& value, const Secret& secret) {
    constexpr std::string_view basic = "basic ";
    if (equal_ignoring_case(value.substr(0, basic.size()), basic)) {
        std::string credentials =
            base64(::EVP_DecodeBlock, trim(std::string_view(value).substr(basic.size())));
        credentials.erase(credentials.find_last_not_of('\0') + 1);
        if (credentials.find(secret.placeholder) != std::string::npos)
            return "Basic " +
                   base64(::EVP_EncodeBlock, replaced(credentials, secret.placeholder, secret.value));
    }
    return replaced(value, secret.placeholder, secret.value);
}

std::string percent_encoded(const std::string& value) {
    std::string encoded;
    for (const unsigned char byte : value) {
        const bool is_plain = std::isalnum(byte) != 0 ||
                              std::string_view("-._~").find(static_cast<char>(byte)) != std::string::npos;
        encoded += is_plain ? std::string(1, static_cast<char>(byte)) : format("%{:02X}", byte);
    }
    return encoded;
}

}  // namespace

Patterns patterns_of(const std::string& value) {
    const std::string quoted = Json(value).dump(), in_json = quoted.substr(1, quoted.size() - 2);
    Patterns patterns{value, in_json, replaced(in_json, "/", "\\/"), percent_encoded(value)};
    // At each of the three offsets, the digits that depend on nothing around it.
    constexpr std::size_t shortest = 6;
    for (std::size_t offset = 0; offset < 3; ++offset) {
        const std::size_t first = (offset * 8 + 5) / 6, end = (offset + value.size()) * 8 / 6;
        if (end - first >= shortest)
            patterns.push_back(
                base64(::EVP_EncodeBlock, std::string(offset, '\0') + value).substr(first, end - first));
    }
    std::ranges::sort(patterns);
    patterns.erase(std::unique(patterns.begin(), patterns.end()), patterns.end());
    return patterns;
}

void Site::prepare_request(http::Headers& headers) const {
    // A server that serves many sites would hand the secret to whichever is named.
    std::vector<std::string> hosts = http::values_of(headers, "host");
    std::ranges::copy(http::values_of(headers, ":authority"), std::back_inserter(hosts));
    const auto is_ours = [&](const std::string& authority) {
        const std::string host = http::host_in(authority);
        return host == place.host || (place.is_localhost() && (host == "127.0.0.1" || host == "::1"));
    };
    if (hosts.empty() || !std::ranges::all_of(hosts, is_ours))
        throw Refusal(Refusal::misdirected, format("this connection is for {} alone", place.host));

    for (http::Header& header : headers) {
        if (header.name.starts_with(':')) continue;
        for (const Secret& secret : secrets) header.value = with_secret(header.value, secret);
    }
    // What is compressed could not be masked.
    for (const char* name : {"accept-encoding", "grpc-accept-encoding", "sec-websocket-extensions"})
        http::remove(headers, name);
    headers.push_back({"accept-encoding", "identity"});
}

void Site::prepare_reply(http::Headers& headers, bool has_body) const {
    for (const char* name : {"content-encoding", "grpc-encoding", "transfer-encoding"}) {
        for (const std::string& coding : http::values_of(headers, name)) {
            if (has_body && !coding.empty() && lower_case(coding) != "identity" &&
                lower_case(coding) != "chunked")
                throw Refusal(
                    Refusal::bad_gateway,
                    format("{} compressed its reply unasked, so secrets in it cannot be masked", place.host));
        }
    }
    for (http::Header& header : headers) {
        mask(header.name, masked);
        mask(header.value, masked);
    }
}

}  // namespace runcell::proxy
