#include "container/init.h"

#include <sched.h>
#include <unistd.h>

#include "base/file.h"
#include "container/devices.h"
#include "container/hooks.h"
#include "container/kernel_settings.h"
#include "container/mount_calls.h"
#include "container/mounts.h"
#include "container/namespaces.h"
#include "container/rootfs.h"
#include "container/scheduling.h"
#include "container/user_namespace.h"

namespace runcell::container {
namespace {

// Root of a user namespace may be unable to reach a path on the host, so its parent opens them.
struct OpenRoot {};
struct OpenSource {
    std::uint64_t index;
};
struct Mounted {};
using Request = std::variant<OpenRoot, OpenSource, Mounted>;

Fd ask_parent(Channel& parent, const Request& request) {
    parent.send(request);
    parent.receive<Done>();
    return parent.take_fd();
}

// These are looked up first of all, since a mount of the container's may come to cover them.
std::vector<Fd> open_rooted_sources(const std::vector<oci::Mount>& mounts) {
    std::vector<Fd> sources;
    for (const oci::Mount& mount : mounts) {
        Fd& source = sources.emplace_back();
        if (mount.source_root.empty()) continue;
        source = within(format("{} at {}", mount.origin, mount.destination), [&] {
            return Root(open_file(mount.source_root, O_PATH | O_DIRECTORY)).open(mount.source);
        });
    }
    return sources;
}

Root assemble(const oci::Spec& spec, const Cgroup& cgroup, const InitOptions& options, Channel& parent) {
    const bool own_users = spec.namespaces.has(CLONE_NEWUSER);
    const Root bare(own_users ? ask_parent(parent, OpenRoot{}) : open_file(spec.root, O_PATH | O_DIRECTORY));
    const std::vector<Fd> rooted_sources = open_rooted_sources(spec.mounts);
    Root root = prepare_root(spec, bare.folder());

    const auto clone_source = [&](std::size_t index) {
        const oci::Mount& mount = spec.mounts[index];
        if (mount.staged && options.staged_mount) return options.staged_mount(mount);
        if (mount.id_map != oci::Mount::IdMap::none) return ask_parent(parent, OpenSource{index});
        if (own_users) return clone_mount(ask_parent(parent, OpenSource{index}), mount.recursive);
        if (rooted_sources[index]) return clone_mount(rooted_sources[index], mount.recursive);
        return clone_mount(open_file(mount.source, O_PATH), mount.recursive);
    };
    const mode_t umask = ::umask(0);
    mount_all(spec.mounts, {root, cgroup, spec.namespaces.has(CLONE_NEWCGROUP), clone_source});
    if (options.populate_dev) populate_dev(spec, root);
    if (spec.process.cwd != "/") within("process.cwd", [&] { root.make_folder(spec.process.cwd); });
    ::umask(umask);
    return root;
}

// The path as the child's mount namespace has it, looked up with the parent's privileges.
Fd open_for_child(const Process& child, const std::string& path) {
    const Root root(open_file(format("/proc/{}/root", child.pid()), O_PATH));
    return root.open(path);
}

Fd id_mapped_source(const Process& child, const oci::Mount& mount) {
    const Fd users = mount.id_mappings.empty() ? open_file(format("/proc/{}/ns/user", child.pid()), O_RDONLY)
                                               : make_user_namespace(mount.id_mappings);
    // A mount can be cloned only from inside its namespace, and the source may be one that the child made.
    Child visitor = spawn({}, [&](Channel& parent) {
        check(::setns(child.pidfd().get(), CLONE_NEWNS), "enter the container's mount namespace");
        parent.send(Done{}, {clone_mount(open_file(mount.source, O_PATH), mount.recursive).get()});
        return 0;
    });
    visitor.process.reap();
    visitor.channel.receive<Done>();
    Fd bind = visitor.channel.take_fd();
    map_mount_ids(bind, users, mount.id_map == oci::Mount::IdMap::recursive);
    return bind;
}

}  // namespace

Init::Init(const oci::Spec& spec, Cgroup& cgroup, const InitOptions& options, const Inside& inside)
    : spec_(spec) {
    refuse_changes_to_host(spec);
    const Placement placement{.namespaces = spec.namespaces, .cgroup = cgroup, .after_cgroup = [&] {
                                  reset_affinity();
                                  claim_privileged_limits(spec.process);
                              }};
    child_ = spawn_into(placement, [&](Channel& parent) {
        Fd proc = open_file("/proc", O_PATH | O_DIRECTORY);
        if (spec.namespaces.creates(CLONE_NEWNET)) bring_up_loopback();
        {
            const Root root = assemble(spec, cgroup, options, parent);
            parent.send(Request(Mounted{}));
            const auto state = parent.receive<std::string>();
            check(::fchdir(root.folder().get()), "enter the root");
            run_hooks(spec.hooks.create_container, state);
            apply_kernel_settings(spec, proc);
            enter_root(spec, root, options.no_pivot);
        }
        return inside(parent, std::move(proc));
    });
}

void Init::wait_for_mounts() {
    for (;;) {
        const auto request = child_.channel.receive<Request>();
        if (std::holds_alternative<Mounted>(request)) return;
        Fd opened;
        if (const auto* source = std::get_if<OpenSource>(&request)) {
            const oci::Mount& mount = spec_.mounts.at(source->index);
            opened = within(format("{} at {}", mount.origin, mount.destination), [&] {
                if (mount.id_map != oci::Mount::IdMap::none) return id_mapped_source(child_.process, mount);
                return open_for_child(child_.process, mount.source);
            });
        } else {
            opened = open_for_child(child_.process, spec_.root);
        }
        child_.channel.send(Done{}, {opened.get()});
    }
}

void Init::proceed(const std::string& state) const {
    child_.channel.send(state);
}

Child join_container(const Process& first, Cgroup& cgroup, const oci::Process& process,
                     const Inside& inside) {
    const oci::Namespaces namespaces = namespaces_of(first);
    Fd proc = open_file("/proc", O_PATH | O_DIRECTORY);
    // Joining a mount namespace brings its root with it. A container without one has only the root.
    const Fd root =
        namespaces.has(CLONE_NEWNS) ? Fd() : open_file(format("/proc/{}/root", first.pid()), O_PATH);
    cgroup.birth_folder(first.pid());
    const Placement placement{.namespaces = namespaces,
                              .cgroup = cgroup,
                              .before_cgroup =
                                  [&] {
                                      // The namespaces are open by now, and were opened through a pid that
                                      // was still its.
                                      if (first.wait_for_exit(std::chrono::milliseconds(0)))
                                          fail("container not running");
                                      set_affinity(process.initial_cpus);
                                  },
                              .after_cgroup =
                                  [&] {
                                      if (process.initial_cpus.empty()) reset_affinity();
                                      set_affinity(process.final_cpus);
                                      claim_privileged_limits(process);
                                  }};
    return spawn_into(placement, [&](Channel& parent) {
        if (root) change_root(root);
        return inside(parent, std::move(proc));
    });
}

}  // namespace runcell::container
