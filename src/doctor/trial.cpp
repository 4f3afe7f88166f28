#include "doctor/trial.h"

#include <net/if.h>
#include <unistd.h>
// After the C library's, which they defer to.
#include <linux/netfilter.h>
#include <linux/rtnetlink.h>

#include <filesystem>

#include "base/file.h"
#include "base/log.h"
#include "executor/network/namespace.h"
#include "net/netlink/nftables.h"
#include "oci/example.h"
#include "runtime/container.h"
#include "runtime/create.h"

namespace runcell::doctor {
namespace {

Json trial_config() {
    const bool is_user = ::geteuid() != 0;
    Json config = is_user ? oci::rootless_example_config(::geteuid(), ::getegid()) : oci::example_config();
    if (is_user) config["linux"]["namespaces"].push_back(Json::object({{"type", "network"}}));
    config["process"]["args"] = Json::array({"sleep", "600"});
    config["process"]["terminal"] = false;
    config["process"]["rlimits"] = {};
    for (const char* folder : {"/bin", "/lib", "/lib64", "/usr"}) {
        if (!exists(folder)) continue;
        config["mounts"].push_back(Json::object(
            {{"destination", folder}, {"source", folder}, {"options", Json::array({"rbind", "ro"})}}));
    }
    return config;
}

}  // namespace

TrialContainer::TrialContainer(Settings settings)
    : settings_(std::move(settings)),
      id_(format("runcell-doctor-{}", ::getpid())),
      folder_(std::filesystem::temp_directory_path() / "runcell-doctor.XXXXXX") {
    if (::mkdtemp(folder_.data()) == nullptr) throw SystemError(errno, "make", folder_);
    settings_.root = folder_ + "/state";
    settings_.records_every_run = false;
    settings_.policy.reset();
    try {
        make_folders(folder_ + "/rootfs", 0755);
        replace_file("config.json", trial_config().dump(), open_folder(folder_));
        run_in_child([&] {
            runtime::create_container(settings_,
                                      {.id = id_, .bundle = folder_, .handover = {.detach = true}});
        });
    } catch (const std::exception&) {
        remove();
        throw;
    }
}

void TrialContainer::add_interface(bool with_firewall) const {
    using namespace net::netlink;
    const executor::HeldNamespaces namespaces(runtime::Container(settings_, id_).running_process());
    run_in_child([&] {
        executor::enter_network_namespace(namespaces);
        Socket(NETLINK_ROUTE)
            .perform({RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL,
                      bytes_of(ifinfomsg{.ifi_flags = IFF_UP, .ifi_change = IFF_UP}) +
                          nested(IFLA_LINKINFO, text(IFLA_INFO_KIND, "veth")),
                      "make a veth, which needs CONFIG_VETH"});
        if (!with_firewall) return;
        net::nft::Table table(NFPROTO_INET, "trial", "CONFIG_NF_TABLES_INET",
                              net::nft::Table::Lifetime::namespaces);
        table.add_chain("input", net::nft::Hook{NF_INET_LOCAL_IN});
        table.add_rule("input", net::nft::accept());
        table.commit(net::nft::open_socket());
    });
}

void TrialContainer::start() const {
    runtime::Container container(settings_, id_);
    container.start();
    if (container.running_process().wait_for_exit(std::chrono::milliseconds(200)))
        fail("its `sleep` ended at once");
}

void TrialContainer::pause_and_resume() const {
    runtime::Container container(settings_, id_);
    container.pause();
    container.resume();
}

// Its mounts are in a namespace of its own, so none is in the way.
void TrialContainer::remove() const noexcept {
    try {
        runtime::Container(settings_, id_).destroy(true);
    } catch (const std::exception& error) {
        log::debug(error.what());
    }
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
}

}  // namespace runcell::doctor
