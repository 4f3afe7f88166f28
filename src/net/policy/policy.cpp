#include "net/policy/policy.h"

#include <arpa/inet.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace runcell::net {
namespace {

constexpr Range all_of_v4{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}, 96};

std::optional<Range> parse_range(const std::string& text) {
    const std::size_t slash = text.find('/');
    const std::optional<Address> first = parse_address(text.substr(0, slash));
    if (!first) return std::nullopt;
    const unsigned bits = text.find(':') == std::string::npos ? 32 : 128;
    const auto length = slash == std::string::npos ? bits : parse_number<unsigned>(text.substr(slash + 1));
    if (!length || *length > bits) fail("the length of a range is from 0 to {}", bits);
    return Range{*first, 128 - bits + *length};
}

// Leaves the host. An IPv6 address needs brackets to have a port.
std::uint16_t take_port(std::string& text) {
    const std::size_t colon = text.rfind(':');
    const bool bracketed = text.starts_with('[');
    const bool has_port =
        colon != std::string::npos && (bracketed ? text[colon - 1] == ']' : text.find(':') == colon);
    std::uint16_t port = 0;
    if (has_port) {
        port = parse_number<std::uint16_t>(text.substr(colon + 1)).value_or(0);
        if (port == 0) fail("a port is a number from 1 to 65535");
        text.erase(colon);
    }
    if (bracketed && text.ends_with(']')) text = text.substr(1, text.size() - 2);
    return port;
}

}  // namespace

Address address_from(std::string_view bytes) {
    Address address = all_of_v4.first;
    std::ranges::copy(bytes, address.end() - bytes.size());
    return address;
}

std::optional<Address> parse_address(const std::string& text) {
    char bytes[16];
    if (::inet_pton(AF_INET, text.c_str(), bytes) == 1) return address_from({bytes, 4});
    if (::inet_pton(AF_INET6, text.c_str(), bytes) == 1) return address_from({bytes, 16});
    return std::nullopt;
}

bool is_v4(const Address& address) {
    return all_of_v4.contains(address);
}

std::string to_string(const Address& address) {
    char text[INET6_ADDRSTRLEN] = {};
    return is_v4(address) ? ::inet_ntop(AF_INET, &address[12], text, sizeof text)
                          : ::inet_ntop(AF_INET6, address.data(), text, sizeof text);
}

bool Range::contains(const Address& address) const {
    const unsigned whole = length / 8, spare = 8 - length % 8;
    return std::equal(first.begin(), first.begin() + whole, address.begin()) &&
           (spare == 8 || first[whole] >> spare == address[whole] >> spare);
}

bool is_reserved(const Range& range) {
    // Of IPv6, all but the global addresses, and those of them that stand for an IPv4 one.
    static const std::vector<Range> reserved = [] {
        std::vector<Range> ranges;
        for (const char* text : {"0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16",
                                 "172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15",
                                 "224.0.0.0/3", "::/3", "2001::/32", "2002::/16", "4000::/2", "8000::/1"})
            ranges.push_back(parse_range(text).value());
        return ranges;
    }();
    return std::ranges::any_of(reserved, [&](const Range& outer) {
        return outer.length <= range.length && outer.contains(range.first) &&
               is_v4(outer.first) == is_v4(range.first) &&
               (is_v4(range.first) || !range.contains(all_of_v4.first));
    });
}

bool is_host_name(std::string_view lower_case) {
    const bool has_empty_label = lower_case.empty() || lower_case.starts_with('.') ||
                                 lower_case.ends_with('.') || lower_case.find("..") != std::string::npos;
    return !has_empty_label && lower_case.size() <= 253 &&
           lower_case.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") == std::string::npos;
}

Rule Rule::parse(const std::string& text) {
    return within(format("\"{}\"", text), [&] {
        if (text.find("://") != std::string::npos) fail("give the host alone, not a URL");
        std::string host = lower_case(trim(text));
        Rule rule{.text = text, .port = take_port(host)};
        if (host == "all") return Rule{text, Range{}, "", rule.port};
        rule.range = parse_range(host);
        if (rule.range) return rule;
        if (host.ends_with('.')) host.pop_back();
        if (host == "localhost" || host == "host.internal") rule.range = parse_range("127.0.0.1");
        if (host == "host.internal") return rule;  // Only the policy filter knows that name.
        const bool suffix = host.starts_with("*.");
        if (!is_host_name(host.substr(suffix ? 2 : 0)) ||
            host.find_first_not_of("0123456789.") == std::string::npos)
            fail("expected a host, *.suffix, address or range, with an optional :port, or all");
        rule.name = host.substr(suffix ? 1 : 0);
        return rule;
    });
}

bool Rule::matches(std::string_view host) const {
    return name && (name->empty() || name->starts_with('.') ? host.ends_with(*name) : host == *name);
}

ProxiedHost ProxiedHost::parse(const std::string& text) {
    constexpr std::uint16_t https = 443, dns = 53;
    const Rule rule = Rule::parse(text);
    const std::uint16_t port = rule.port != 0 ? rule.port : https;
    if (port == dns) fail("\"{}\": runcell answers DNS queries itself", text);
    if (rule.name && is_host_name(*rule.name)) return {*rule.name, port};
    const std::string address = rule.range && rule.range->length == 128 ? to_string(rule.range->first) : "";
    if (address == "127.0.0.1" || address == "::1") return {"localhost", port};
    if (address.empty() || !is_v4(rule.range->first) || address.starts_with("127."))
        fail("\"{}\": expected one host's name or IPv4 address, with an optional :port", text);
    return {address, port};
}

PublishedPort PublishedPort::parse(const std::string& text) {
    const std::size_t colon = text.find(':');
    const PublishedPort port{parse_number<std::uint16_t>(text.substr(0, colon)).value_or(0),
                             parse_number<std::uint16_t>(text.substr(colon + 1)).value_or(0)};
    if (port.on_host == 0 || port.inside == 0)
        fail("\"{}\": expected [HOSTPORT:]PORT, each from 1 to 65535", text);
    return port;
}

Json Policy::to_json() const {
    Json document = Json::object({{"allow", Json::array()}, {"deny", Json::array()}});
    for (const Rule& rule : allow) document["allow"].push_back(rule.text);
    for (const Rule& rule : deny) document["deny"].push_back(rule.text);
    for (const auto& [host, port] : proxied) document["proxied"].push_back(format("{}:{}", host, port));
    for (const auto& [on_host, inside] : published)
        document["published"].push_back(format("{}:{}", on_host, inside));
    return document;
}

}  // namespace runcell::net
