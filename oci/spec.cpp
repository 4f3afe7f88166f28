#include "oci/spec.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/personality.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "base/path.h"

namespace runcell::oci {
namespace {

std::string parse_absolute_path(const Field& field) {
    const auto path = field.as<std::string>();
    if (!path.starts_with('/')) field.reject("must be an absolute path");
    return clean_path(path);
}

Hook parse_hook(const Field& field) {
    Hook hook{.path = field["path"].as<std::string>(),
              .args = field["args"].list<std::string>(),
              .env = field["env"].list<std::string>()};
    if (hook.path.empty()) field["path"].reject("is empty");
    if (hook.args.empty()) hook.args = {hook.path};
    if (const auto seconds = field["timeout"].maybe<std::int32_t>()) {
        if (*seconds <= 0) field["timeout"].reject("must be greater than zero");
        hook.timeout = std::chrono::seconds(*seconds);
    }
    return hook;
}

Hooks parse_hooks(const Field& field) {
    const auto parse = [&](std::string_view kind) {
        std::vector<Hook> hooks = field[kind].list(parse_hook);
        for (std::size_t index = 0; index < hooks.size(); ++index) {
            hooks[index].origin = format("{} hook #{}", kind, index);
        }
        return hooks;
    };
    return {parse("prestart"),       parse("createRuntime"), parse("createContainer"),
            parse("startContainer"), parse("poststart"),     parse("poststop")};
}

Device parse_device(const Field& field) {
    static constexpr Named<mode_t> types[] = {{"c", S_IFCHR}, {"u", S_IFCHR}, {"b", S_IFBLK}, {"p", S_IFIFO}};
    return {.origin = field.path(),
            .path = parse_absolute_path(field["path"]),
            .type = field["type"].one_of(types, "device type"),
            .major = field["major"].or_else<std::uint32_t>(),
            .minor = field["minor"].or_else<std::uint32_t>(),
            .permissions = field["fileMode"].or_else<mode_t>(0666) & 07777,
            .uid = field["uid"].or_else<uid_t>(),
            .gid = field["gid"].or_else<gid_t>()};
}

int namespace_of_sysctl(std::string_view file) {
    constexpr std::string_view ipc[] = {"kernel/msgmax", "kernel/msgmnb",         "kernel/msgmni",
                                        "kernel/sem",    "kernel/shmall",         "kernel/shmmax",
                                        "kernel/shmmni", "kernel/shm_rmid_forced"};
    if (std::ranges::count(ipc, file) > 0 || file.starts_with("fs/mqueue/")) return CLONE_NEWIPC;
    if (file.starts_with("net/")) return CLONE_NEWNET;
    if (file.starts_with("user/")) return CLONE_NEWUSER;
    return file == "kernel/domainname" ? CLONE_NEWUTS : 0;
}

Sysctl parse_sysctl(const std::string& name, const Field& value, const Namespaces& namespaces) {
    // The first separator decides; the other one is then part of a name, as in "eth0.100".
    std::string file = name;
    if (name.find('.') < name.find('/')) {
        for (char& letter : file) letter = letter == '.' ? '/' : letter == '/' ? '.' : letter;
    }
    const int flag = clean_path(file) == file ? namespace_of_sysctl(file) : 0;
    if (flag == 0) value.reject("is not in a namespace, so setting it would change the whole machine");
    if (!namespaces.has(flag)) value.reject(format("needs a {} namespace", namespace_kind(flag).name));
    return {name, file, value.as<std::string>(), flag};
}

unsigned long parse_personality(const Field& field) {
    static constexpr Named<unsigned long> domains[] = {{"LINUX", PER_LINUX}, {"LINUX32", PER_LINUX32}};
    if (!field["flags"].items().empty()) field["flags"].reject("the specification defines none");
    return field["domain"].one_of(domains, "domain");
}

MemoryPolicy parse_memory_policy(const Field& field) {
    static constexpr Named<int> modes[] = {
        {"MPOL_DEFAULT", MPOL_DEFAULT}, {"MPOL_PREFERRED", MPOL_PREFERRED},
        {"MPOL_BIND", MPOL_BIND},       {"MPOL_INTERLEAVE", MPOL_INTERLEAVE},
        {"MPOL_LOCAL", MPOL_LOCAL},     {"MPOL_PREFERRED_MANY", MPOL_PREFERRED_MANY},
        {"MPOL_WEIGHTED_INTERLEAVE", 6}};  // Newer than Debian 12's headers.
    static constexpr Named<int> flags[] = {{"MPOL_F_NUMA_BALANCING", MPOL_F_NUMA_BALANCING},
                                           {"MPOL_F_RELATIVE_NODES", MPOL_F_RELATIVE_NODES},
                                           {"MPOL_F_STATIC_NODES", MPOL_F_STATIC_NODES}};
    MemoryPolicy policy;
    policy.mode = within("invalid memory policy mode", [&] { return field["mode"].one_of(modes, "mode"); });
    const auto nodes = field["nodes"].or_else<std::string>();
    policy.nodes =
        within("invalid memory policy node: " + field["nodes"].path(), [&] { return parse_cpu_list(nodes); });
    if ((policy.mode == MPOL_DEFAULT || policy.mode == MPOL_LOCAL) && !policy.nodes.empty()) {
        field["nodes"].reject(format("this mode requires 0 nodes but got {}", policy.nodes.size()));
    }
    for (const Field& flag : field["flags"].items()) {
        policy.mode |= within("invalid memory policy flag", [&] { return flag.one_of(flags, "flag"); });
    }
    return policy;
}

void refuse_if_set(const Field& field) {
    const Json& value = field.json();
    if (!value.members().empty() || !value.items().empty() || !value.text().empty()) {
        field.reject("is not supported");
    }
}

void parse_seccomp_section(Spec& spec, const Field& field) {
    // Some engines write an empty object for "unconfined".
    if (field["defaultAction"].or_else<std::string>().empty() && field["syscalls"].items().empty()) return;
    spec.seccomp = parse_seccomp(field);
    spec.seccomp_listener = {field["listenerPath"].or_else<std::string>(),
                             field["listenerMetadata"].or_else<std::string>()};
    const bool notifies = std::ranges::count(spec.seccomp->rules, SCMP_ACT_NOTIFY, &SyscallRule::action) > 0;
    if (notifies && spec.seccomp_listener.path.empty())
        field["listenerPath"].reject("SCMP_ACT_NOTIFY needs one");
    if (!notifies) spec.seccomp_listener = {};
}

void parse_linux(Spec& spec, const Field& field) {
    for (const char* unbuilt : {"intelRdt", "netDevices"}) refuse_if_set(field[unbuilt]);
    spec.namespaces = parse_namespaces(field);
    spec.devices = field["devices"].list(parse_device);
    for (const auto& [name, value] : field["sysctl"].members()) {
        spec.sysctls.push_back(parse_sysctl(name, value, spec.namespaces));
    }
    spec.resources = parse_resources(field["resources"]);
    spec.cgroups_path = field["cgroupsPath"].or_else<std::string>();
    parse_seccomp_section(spec, field["seccomp"]);
    spec.root_propagation = parse_propagation(field["rootfsPropagation"]);
    spec.masked_paths = field["maskedPaths"].list(parse_absolute_path);
    spec.read_only_paths = field["readonlyPaths"].list(parse_absolute_path);
    spec.mount_label = field["mountLabel"].or_else<std::string>();
    if (field["personality"]) spec.personality = parse_personality(field["personality"]);
    if (field["memoryPolicy"]) spec.memory_policy = parse_memory_policy(field["memoryPolicy"]);
}

}  // namespace

Spec parse_spec(const Json& config, const std::string& bundle) {
    if (config.type() != Json::Type::object) fail("expected an object");
    const Field top(config);
    refuse_if_set(top["vm"]);  // The operator chooses the kernel and the monitor; a bundle does not.

    Spec spec{.version = top["ociVersion"].or_else<std::string>(),
              .process = parse_process(top["process"]),
              .root = top["root"]["path"].or_else<std::string>(),
              .root_read_only = top["root"]["readonly"].or_else<bool>(),
              .hostname = top["hostname"].or_else<std::string>(),
              .domainname = top["domainname"].or_else<std::string>(),
              .mounts = top["mounts"].list([&](const Field& mount) { return parse_mount(mount, bundle); }),
              .hooks = parse_hooks(top["hooks"]),
              .annotations = top["annotations"].string_map()};
    if (spec.root.empty()) top["root"]["path"].reject("is missing");
    if (!spec.root.starts_with('/')) spec.root = format("{}/{}", bundle, spec.root);
    parse_linux(spec, top["linux"]);

    for (const char* name : {"hostname", "domainname"}) {
        const bool set = !top[name].or_else<std::string>().empty();
        if (set && !spec.namespaces.has(CLONE_NEWUTS)) top[name].reject("needs a uts namespace");
    }
    return spec;
}

}  // namespace runcell::oci
