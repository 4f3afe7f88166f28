// runcell-proxy holds the secrets of one `try`, and puts them into the workload's requests. It is a program
// of its own, so that no other start loads the libraries for TLS and HTTP/2.
#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ctime>
#include <thread>

#include "base/background.h"
#include "base/descriptor_limit.h"
#include "base/field.h"
#include "base/file.h"
#include "net/policy/lookup.h"
#include "protocol/proxy.h"
#include "proxy/authority.h"
#include "proxy/connection.h"
#include "sandbox/confinement.h"

namespace runcell::proxy {
namespace {

constexpr int most_connections = 256;

std::vector<Site> sites_of(const protocol::ProxyPlan& plan, const Fd& values_file, Patterns& masked) {
    check(::lseek(values_file.get(), 0, SEEK_SET), "read the secrets");
    const std::map<std::string, std::string> values =
        Field(Json::parse(read_to_end(values_file.get()))).string_map();
    for (const auto& [name, value] : values)
        std::ranges::move(patterns_of(value), std::back_inserter(masked));
    // One secret may lie inside another.
    std::ranges::sort(masked, std::greater(), &std::string::size);
    std::vector<Site> sites;
    sites.reserve(plan.hosts.size());
    for (const std::string& host : plan.hosts) sites.push_back({net::ProxiedHost::parse(host), {}, masked});
    for (const protocol::SecretUse& use : plan.uses)
        sites.at(use.host).secrets.push_back({use.placeholder, values.at(use.name)});
    return sites;
}

[[noreturn]] void serve(Channel& runtime) {
    check(::prctl(PR_SET_DUMPABLE, 0), "hide the process");
    go_into_background("runcell-proxy", {runtime.socket().get()});
    std::signal(SIGPIPE, SIG_IGN);
    claim_descriptors();
    Child lookups = net::spawn_lookups();  // Before this process has any secret to leave in it.

    const auto plan = runtime.receive<protocol::ProxyPlan>();
    Patterns masked;
    const std::vector<Site> sites = sites_of(plan, runtime.take_fd(), masked);
    const Authority authority;
    std::vector<Context> serving;
    for (const Site& site : sites)
        follow_servers_protocol(serving.emplace_back(authority.context_for_serving(site.place.host)));
    ::tzset();
    const Fd root = sandbox::confine_secret_proxy();
    runtime.send(authority.certificate_as_pem());

    Context calling =
        context_for_calling(plan.trusted);  // It is slow, and the container can start meanwhile.
    runtime.receive<protocol::ProxyLogs>();
    Services services{std::move(calling), std::move(lookups.channel), net::DestinationLog(runtime.take_fd()),
                      net::DestinationLog(runtime.take_fd())};
    std::atomic<int> open = 0;
    try {
        while (const auto request = runtime.receive_unless_closed<protocol::ProxyConnection>()) {
            Fd stream = runtime.take_fd();
            if (request->host >= sites.size() || open == most_connections) continue;
            ++open;
            std::thread([&, host = request->host, stream = std::move(stream)]() mutable {
                serve_connection(std::move(stream), sites[host], serving[host], services);
                --open;
            }).detach();
        }
    } catch (const std::exception&) {
        ::_exit(1);  // Without unwinding what the threads use.
    }
    ::_exit(0);
}

}  // namespace
}  // namespace runcell::proxy

int main() try {
    runcell::Channel runtime{runcell::Fd(runcell::protocol::proxy_channel)};
    try {
        runcell::proxy::serve(runtime);
    } catch (const std::exception& error) {
        runtime.send_failure(error.what());
    }
    return 1;
} catch (...) {
    return 1;
}
