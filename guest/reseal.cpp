#include "guest/reseal.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/random.h"
#include "container/mount_calls.h"
#include "container/root.h"
#include "guest/system.h"

namespace runcell::guest {
namespace {

constexpr const char* boot_id = "/proc/sys/kernel/random/boot_id";
constexpr const char* machine_id = "/etc/machine-id";
constexpr const char* own_machine_id = "/machine-id";

// Laid over the container's file, which its siblings may share. One that the config mounts is left alone.
void renew_machine_id(const oci::Spec& spec, const Process& first) {
    if (std::ranges::count(spec.mounts, machine_id, &oci::Mount::destination) > 0) return;
    const Fd seen = container::Root(open_file(format("/proc/{}/root", first.pid()), O_PATH)).find(machine_id);
    if (!seen || !S_ISREG(status_of(seen).st_mode)) return;

    const Fd own = open_file(own_machine_id, O_WRONLY | O_CREAT, 0444);
    write_all(own.get(),
              format("{:016x}{:016x}\n", random_value<std::uint64_t>(), random_value<std::uint64_t>()));
    if (status_of(own).st_dev == status_of(seen).st_dev) return;  // It is the clone of a clone.
    const Fd cover = container::clone_mount(own, false);
    Child visitor = spawn({}, [&](Channel& parent) {
        check(::setns(first.pidfd().get(), CLONE_NEWNS), "enter the container's mount namespace");
        container::attach_mount(cover, seen);
        parent.send(Done{});
        return 0;
    });
    visitor.process.reap();
    visitor.channel.receive<Done>();
}

// Even to the same names, since that is what wakes a workload that polls them.
void rename_host(const protocol::ResumeContainer& request, const Process& first) {
    const Fd own = open_file("/proc/self/ns/uts", O_RDONLY);
    check(::setns(first.pidfd().get(), CLONE_NEWUTS), "enter the container's uts namespace");
    check(::setdomainname(request.domainname.data(), request.domainname.size()), "set the domain name");
    check(::sethostname(request.hostname.data(), request.hostname.size()), "set the hostname");
    check(::setns(own.get(), CLONE_NEWUTS), "leave the container's uts namespace");
}

}  // namespace

void check_can_reseal() {
    if (::access(boot_id, W_OK) < 0)
        fail("its kernel is not runcell's, and could not give a clone a boot id of its own");
}

void reseal(const protocol::ResumeContainer& request, const oci::Spec& spec, const Process& first) {
    refresh(request.seed, request.wall_time_ns);
    write_setting(boot_id, "new");
    within("renew the machine id", [&] { renew_machine_id(spec, first); });
    rename_host(request, first);
}

}  // namespace runcell::guest
