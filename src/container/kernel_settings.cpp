#include "container/kernel_settings.h"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/socket.h"
#include "container/namespaces.h"

namespace runcell::container {
namespace {

void set_domainname(const std::string& name) {
    check(::setdomainname(name.data(), name.size()), "set the domain name to", name);
}

}  // namespace

void refuse_changes_to_host(const oci::Spec& spec) {
    const auto refuse = [&](int flag, std::string_view field) {
        const oci::JoinedNamespace* joined = spec.namespaces.joins(flag);
        if (joined == nullptr || !is_own_namespace(*joined)) return;
        fail("{}: would change the host's own {} namespace", field, oci::namespace_kind(flag).name);
    };
    for (const oci::Sysctl& sysctl : spec.sysctls)
        refuse(sysctl.namespace_flag, "linux.sysctl." + sysctl.name);
    if (!spec.hostname.empty()) refuse(CLONE_NEWUTS, "hostname");
    if (!spec.domainname.empty()) refuse(CLONE_NEWUTS, "domainname");
    refuse(CLONE_NEWNS, "root");
}

void apply_kernel_settings(const oci::Spec& spec, const Fd& proc) {
    if (!spec.hostname.empty()) {
        check(::sethostname(spec.hostname.data(), spec.hostname.size()), "set the hostname to",
              spec.hostname);
    }
    if (!spec.domainname.empty()) set_domainname(spec.domainname);
    for (const oci::Sysctl& sysctl : spec.sysctls) {
        within("linux.sysctl." + sysctl.name, [&] {
            // This one's file is writable by the machine's root alone.
            if (sysctl.file == "kernel/domainname") return set_domainname(sysctl.value);
            write_setting("sys/" + sysctl.file, sysctl.value, proc.get());
        });
    }
}

void bring_up_loopback() {
    const Fd socket = make_unix_socket(SOCK_DGRAM);
    ifreq request{.ifr_ifrn = {"lo"}};
    request.ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING;
    check(::ioctl(socket.get(), SIOCSIFFLAGS, &request), "bring up the loopback interface");
}

}  // namespace runcell::container
