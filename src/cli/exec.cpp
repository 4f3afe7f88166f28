#include "runtime/exec.h"

#include <algorithm>

#include "cli/command.h"
#include "cli/launch_flags.h"
#include "sandbox/sealed_program.h"

namespace runcell::cli {
namespace {

constexpr Flag flags[] = {
    {"process", "p", "FILE", "the process as JSON, in place of COMMAND and the flags that describe it"},
    {"cwd", "", "DIR", "the working folder"},
    {"env", "e", "NAME=VALUE", "set a variable; may be repeated"},
    {"tty", "t", "", "give the process a terminal"},
    {"user", "u", "UID[:GID]", "the user and group"},
    {"additional-gids", "g", "GID", "add a group; may be repeated"},
    {"cap", "c", "CAP_NAME", "add a capability; may be repeated"},
    {"no-new-privs", "", "", "set no_new_privs"},
    {"apparmor", "", "PROFILE", "the AppArmor profile"},
    {"process-label", "", "LABEL", "the SELinux label"},
    {"cgroup", "", "[CONTROLLERS:]PATH", "join this cgroup below the container's; may be repeated"},
    {"ignore-paused", "", "", "wait for a paused container to be resumed"},
    detach_flag,
    console_socket_flag,
    pid_file_flag,
    pidfd_socket_flag,
    preserve_fds_flag};

std::uint32_t parse_id(std::string_view flag, std::string_view text) {
    const auto id = parse_number<std::uint32_t>(text);
    if (!id) fail("invalid value for --{}: \"{}\" is not a numeric id", flag, text);
    return *id;
}

void change_identity(Json& process, const Arguments& arguments) {
    if (const std::string user = arguments.value("user"); !user.empty()) {
        const std::size_t colon = user.find(':');
        process["user"]["uid"] = parse_id("user", user.substr(0, colon));
        if (colon != std::string::npos) process["user"]["gid"] = parse_id("user", user.substr(colon + 1));
    }
    for (const std::string& gid : arguments.values("additional-gids")) {
        process["user"]["additionalGids"].push_back(parse_id("additional-gids", gid));
    }
    // Never inheritable, or a file's own capabilities could raise it further.
    for (const std::string& name : arguments.values("cap")) {
        for (const char* set : {"bounding", "effective", "permitted"})
            process["capabilities"][set].push_back(name);
        const auto inheritable = Field(process)["capabilities"]["inheritable"].list<std::string>();
        if (std::ranges::count(inheritable, name) > 0) process["capabilities"]["ambient"].push_back(name);
    }
    if (arguments.given("no-new-privs")) process["noNewPrivileges"] = arguments.on("no-new-privs");
}

// The container's first process, changed as the flags say.
Json process_from_flags(const Arguments& arguments, const Json& config) {
    const std::vector<std::string>& operands = arguments.operands();
    const auto command = operands.begin() + (operands.size() > 1 && operands[1] == "--" ? 2 : 1);
    if (command == operands.end()) fail("exec args cannot be empty: name a command, or pass --process");
    Json process = Field(config)["process"].json();
    process["args"] = std::vector<std::string>(command, operands.end());
    process["terminal"] = arguments.on("tty");
    for (const auto& [flag, key] :
         {std::pair("cwd", "cwd"), {"apparmor", "apparmorProfile"}, {"process-label", "selinuxLabel"}}) {
        if (!arguments.value(flag).empty()) process[key] = arguments.value(flag);
    }
    for (const std::string& variable : arguments.values("env")) process["env"].push_back(variable);
    change_identity(process, arguments);
    return process;
}

int exec(const Invocation& call) {
    const Arguments& arguments = call.arguments;
    runtime::Container container(call.settings, call.id());
    if (container.executor().shares_kernel()) sandbox::run_from_sealed_program(call.argv);
    const std::string file = arguments.value("process");
    return runtime::exec_process(
        call.settings, container,
        {.process = file.empty() ? process_from_flags(arguments, container.folder().read_config())
                                 : Json::load(file),
         .handover = read_handover(arguments, arguments.on("detach")),
         .cgroups = arguments.values("cgroup"),
         .ignore_paused = arguments.on("ignore-paused")});
}

}  // namespace

constexpr Command exec_command{"exec",
                               "ID [COMMAND [ARG...]]",
                               "run a further process in a container",
                               exec,
                               flags,
                               1,
                               Command::any_number,
                               255};

}  // namespace runcell::cli
