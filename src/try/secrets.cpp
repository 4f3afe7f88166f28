#include "try/secrets.h"

#include <unistd.h>

#include "base/digest.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "net/policy/proxy_routes.h"
#include "protocol/proxy.h"
#include "settings/settings.h"

namespace runcell::trying {
namespace {

constexpr const char* marker = "RUNCELL_TRY_SECRETS";  // "DESCRIPTOR PROGRAM"

std::string checked_value(const std::string& name, const TryOptions& options) {
    constexpr std::size_t shortest = 4, longest = 8 << 10;
    if (std::getenv(name.c_str()) == nullptr) fail("{} is not set here", name);
    std::string value(trim(environment_variable(name)));
    if (value.size() < shortest || value.size() > longest || printable(value) != value)
        fail("{} must be one line of {} to {} bytes, to go into a header and be masked in a reply", name,
             shortest, longest);
    const auto holds_it = [&](const std::string& text) { return text.find(value) != std::string::npos; };
    if (std::ranges::any_of(options.environment, holds_it))
        fail("--env would give the value of {} to the command", name);
    if (std::ranges::any_of(options.command, holds_it))
        fail("the command holds the value of {0}: quote '${0}', so that the shell inside expands it", name);
    return value;
}

// A file of certificates may hold a key as well.
std::string certificates_in(std::string_view pem) {
    constexpr std::string_view first = "-----BEGIN CERTIFICATE-----", last = "-----END CERTIFICATE-----";
    std::string certificates;
    for (std::size_t end = 0; (end = pem.find(last)) != std::string::npos;
         pem.remove_prefix(end + last.size())) {
        if (const std::size_t start = pem.rfind(first, end); start != std::string::npos)
            certificates.append(pem.substr(start, end + last.size() - start)).append("\n");
    }
    return certificates;
}

// Where OpenSSL would look: the variables, or else the bundle of Debian, Fedora or SUSE.
std::string trusted_certificates() {
    std::string bundle = environment_variable("SSL_CERT_FILE");
    for (const char* usual : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                              "/etc/ssl/ca-bundle.pem"}) {
        if (bundle.empty() && exists(usual)) bundle = usual;
    }
    std::string pem = bundle.empty() ? "" : within("SSL_CERT_FILE", [&] { return read_file(bundle); });
    for (const std::string& folder : split(environment_variable("SSL_CERT_DIR"), ':')) {
        for (const std::string& name :
             exists(folder) ? list_folder(open_folder(folder)) : std::vector<std::string>()) {
            if (name.ends_with(".0")) pem += read_if_exists(format("{}/{}", folder, name)).value_or("");
        }
    }
    return certificates_in(pem);
}

std::uint32_t add_host(const net::ProxiedHost& host, net::Policy& policy) {
    const std::optional<net::Address> address =
        net::parse_address(host.is_localhost() ? "127.0.0.1" : host.host);
    for (const net::Rule& rule : policy.deny) {
        if (rule.covers(host.port) && (address ? rule.matches(*address) : rule.matches(host.host)))
            fail("{} is denied by the rule \"{}\"", host.host, rule.text);
    }
    const auto index =
        static_cast<std::uint32_t>(std::ranges::find(policy.proxied, host) - policy.proxied.begin());
    if (index == net::most_proxied_hosts) fail("there can be {} hosts at most", net::most_proxied_hosts);
    if (index == policy.proxied.size()) policy.proxied.push_back(host);
    return index;
}

}  // namespace

HeldSecrets hold_secrets_apart(const TryOptions& options, char** argv) {
    if (const std::string held = environment_variable(marker); !held.empty())
        return {Fd(parse_number<int>(held.substr(0, held.find(' '))).value_or(-1)),
                held.substr(held.find(' ') + 1)};
    Json values = Json::object();
    for (const TrySecret& secret : options.secrets) {
        if (std::ranges::count(values.members(), secret.name, &Json::Member::key) == 0)
            values.add(secret.name, checked_value(secret.name, options));
    }
    for (const TrySecret& secret : options.secrets) ::unsetenv(secret.name.c_str());
    const Fd file = make_memory_file(values.dump());
    check(::fcntl(file.get(), F_SETFD, 0), "pass a descriptor");
    ::setenv(marker, format("{} {}", file.get(), installed_file("runcell-proxy")).c_str(), 1);
    const std::string program = real_path("/proc/self/exe");
    ::execv(program.c_str(), argv);
    throw SystemError(errno, "run", program);
}

// The same in every run, since a tool may have saved it.
std::string placeholder_for(const std::string& name) {
    return "runcell-placeholder-" + sha256(name).substr(0, 24);
}

RunningProxy start_proxy(HeldSecrets held, const std::vector<TrySecret>& secrets, net::Policy& policy) {
    ::unsetenv(marker);
    check(::fcntl(held.values.get(), F_SETFD, FD_CLOEXEC), "take the secrets");
    protocol::ProxyPlan plan{.trusted = trusted_certificates()};
    for (const auto& [name, host] : secrets)
        plan.uses.push_back({name, placeholder_for(name), add_host(host, policy)});
    for (const auto& [host, port] : policy.proxied) plan.hosts.push_back(format("{}:{}", host, port));
    if (::access(held.proxy.c_str(), X_OK) < 0) throw SystemError(errno, "run", held.proxy);
    Child proxy = spawn({}, [&](Channel& runtime) -> int {
        check(::dup2(duplicate(runtime.socket().get(), protocol::proxy_channel + 1).get(),
                     protocol::proxy_channel),
              "redirect");
        execute(held.proxy, {"runcell-proxy"}, {});
    });
    proxy.channel.send(plan, {held.values.get()});
    const auto authority = proxy.channel.receive<std::string>();
    return {proxy.channel.take_socket(), authority + plan.trusted};
}

}  // namespace runcell::trying
