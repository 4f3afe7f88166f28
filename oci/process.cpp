#include "oci/process.h"

#include <linux/sched.h>
#include <sys/capability.h>

#include <algorithm>

#include "base/error.h"
#include "oci/resources.h"

namespace runcell::oci {
namespace {

std::uint32_t parse_id(const Field& field) {
    const auto id = field.or_else<std::uint32_t>();
    // To setresuid this number means "leave as it is", which would leave the process root.
    if (id == UINT32_MAX) field.reject("4294967295 is not a valid id");
    return id;
}

User parse_user(const Field& field) {
    return {.uid = parse_id(field["uid"]),
            .gid = parse_id(field["gid"]),
            .umask = field["umask"].maybe<mode_t>(),
            .additional_gids = field["additionalGids"].list(parse_id)};
}

Capabilities parse_capabilities(const Field& field) {
    Capabilities sets;
    const auto parse_set = [&](std::string_view key) {
        std::uint64_t set = 0;
        for (std::string& name : field[key].list<std::string>()) {
            cap_value_t value = 0;
            const bool plain = name.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ_") == std::string::npos;
            if (plain && ::cap_from_name(name.c_str(), &value) == 0) {
                set |= std::uint64_t{1} << value;
            } else {
                sets.unknown.push_back(std::move(name));
            }
        }
        return set;
    };
    sets.bounding = parse_set("bounding");
    sets.effective = parse_set("effective");
    sets.inheritable = parse_set("inheritable");
    sets.permitted = parse_set("permitted");
    sets.ambient = parse_set("ambient");
    std::ranges::sort(sets.unknown);
    sets.unknown.erase(std::unique(sets.unknown.begin(), sets.unknown.end()), sets.unknown.end());
    return sets;
}

std::vector<Rlimit> parse_rlimits(const Field& field) {
    static constexpr Named<int> resources[] = {{"RLIMIT_AS", RLIMIT_AS},
                                               {"RLIMIT_CORE", RLIMIT_CORE},
                                               {"RLIMIT_CPU", RLIMIT_CPU},
                                               {"RLIMIT_DATA", RLIMIT_DATA},
                                               {"RLIMIT_FSIZE", RLIMIT_FSIZE},
                                               {"RLIMIT_LOCKS", RLIMIT_LOCKS},
                                               {"RLIMIT_MEMLOCK", RLIMIT_MEMLOCK},
                                               {"RLIMIT_MSGQUEUE", RLIMIT_MSGQUEUE},
                                               {"RLIMIT_NICE", RLIMIT_NICE},
                                               {"RLIMIT_NOFILE", RLIMIT_NOFILE},
                                               {"RLIMIT_NPROC", RLIMIT_NPROC},
                                               {"RLIMIT_RSS", RLIMIT_RSS},
                                               {"RLIMIT_RTPRIO", RLIMIT_RTPRIO},
                                               {"RLIMIT_RTTIME", RLIMIT_RTTIME},
                                               {"RLIMIT_SIGPENDING", RLIMIT_SIGPENDING},
                                               {"RLIMIT_STACK", RLIMIT_STACK}};
    std::uint32_t seen = 0;
    return field.list([&](const Field& item) {
        Rlimit parsed{item["type"].as<std::string>(),
                      item["type"].one_of(resources, "limit"),
                      {item["soft"].or_else<std::uint64_t>(), item["hard"].or_else<std::uint64_t>()}};
        if (parsed.limit.rlim_cur > parsed.limit.rlim_max) item["soft"].reject("is above the hard limit");
        if ((seen >> parsed.resource & 1) != 0) item["type"].reject(parsed.name + " is listed twice");
        seen |= 1U << parsed.resource;
        return parsed;
    });
}

Scheduler parse_scheduler(const Field& field) {
    static constexpr Named<std::uint32_t> policies[] = {
        {"SCHED_OTHER", SCHED_NORMAL}, {"SCHED_FIFO", SCHED_FIFO}, {"SCHED_RR", SCHED_RR},
        {"SCHED_BATCH", SCHED_BATCH},  {"SCHED_IDLE", SCHED_IDLE}, {"SCHED_DEADLINE", SCHED_DEADLINE}};
    static constexpr Named<std::uint64_t> flags[] = {
        {"SCHED_FLAG_RESET_ON_FORK", SCHED_FLAG_RESET_ON_FORK},
        {"SCHED_FLAG_RECLAIM", SCHED_FLAG_RECLAIM},
        {"SCHED_FLAG_DL_OVERRUN", SCHED_FLAG_DL_OVERRUN},
        {"SCHED_FLAG_KEEP_POLICY", SCHED_FLAG_KEEP_POLICY},
        {"SCHED_FLAG_KEEP_PARAMS", SCHED_FLAG_KEEP_PARAMS},
        {"SCHED_FLAG_UTIL_CLAMP_MIN", SCHED_FLAG_UTIL_CLAMP_MIN},
        {"SCHED_FLAG_UTIL_CLAMP_MAX", SCHED_FLAG_UTIL_CLAMP_MAX}};
    Scheduler scheduler{.policy = field["policy"].one_of(policies, "policy"),
                        .nice = field["nice"].in_range<std::int32_t>(-20, 19),
                        .priority = field["priority"].in_range<std::uint32_t>(0, 99),
                        .runtime = field["runtime"].or_else<std::uint64_t>(),
                        .deadline = field["deadline"].or_else<std::uint64_t>(),
                        .period = field["period"].or_else<std::uint64_t>()};
    for (const Field& flag : field["flags"].items()) scheduler.flags |= flag.one_of(flags, "flag");
    return scheduler;
}

IoPriority parse_io_priority(const Field& field) {
    // Some releases of <linux/ioprio.h> are not valid C++.
    static constexpr Named<int> classes[] = {
        {"IOPRIO_CLASS_RT", 1}, {"IOPRIO_CLASS_BE", 2}, {"IOPRIO_CLASS_IDLE", 3}};
    return {field["class"].one_of(classes, "class"), field["priority"].in_range(0, 7)};
}

std::string parse_variable(const Field& field) {
    std::string variable = field.as<std::string>();
    const std::size_t equals = variable.find('=');
    if (equals == 0 || equals == std::string::npos) field.reject("expected NAME=value");
    return variable;
}

std::vector<unsigned> parse_cpus(const Field& field) {
    const auto list = field.or_else<std::string>();
    return within(field.path(), [&] { return parse_cpu_list(list); });
}

}  // namespace

Process parse_process(const Field& process) {
    if (!process) process.reject("is missing");
    Process parsed{.terminal = process["terminal"].or_else<bool>(),
                   .user = parse_user(process["user"]),
                   .args = process["args"].list<std::string>(),
                   .env = process["env"].list(parse_variable),
                   .cwd = process["cwd"].or_else<std::string>(),
                   .capabilities = parse_capabilities(process["capabilities"]),
                   .rlimits = parse_rlimits(process["rlimits"]),
                   .no_new_privileges = process["noNewPrivileges"].or_else<bool>(),
                   .apparmor_profile = process["apparmorProfile"].or_else<std::string>(),
                   .selinux_label = process["selinuxLabel"].or_else<std::string>(),
                   .initial_cpus = parse_cpus(process["execCPUAffinity"]["initial"]),
                   .final_cpus = parse_cpus(process["execCPUAffinity"]["final"])};
    if (parsed.args.empty()) process["args"].reject("must name a command");
    if (!parsed.cwd.starts_with('/')) process["cwd"].reject("must be an absolute path");
    if (parsed.terminal) {
        parsed.console_size = {process["consoleSize"]["height"].or_else<std::uint16_t>(),
                               process["consoleSize"]["width"].or_else<std::uint16_t>()};
    }
    if (process["oomScoreAdj"]) parsed.oom_score_adj = process["oomScoreAdj"].in_range(-1000, 1000);
    if (process["scheduler"]) parsed.scheduler = parse_scheduler(process["scheduler"]);
    if (process["ioPriority"]) parsed.io_priority = parse_io_priority(process["ioPriority"]);
    parsed.with_init = process["runcellInit"].or_else<bool>();
    return parsed;
}

std::vector<std::string> capability_names() {
    std::vector<std::string> names;
    for (cap_value_t value = 0; value <= CAP_LAST_CAP; ++value) {
        char* name = ::cap_to_name(value);
        for (char& letter : names.emplace_back(name)) letter = static_cast<char>(std::toupper(letter));
        ::cap_free(name);
    }
    return names;
}

}  // namespace runcell::oci
