#include "try/try.h"

#include <sched.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/random.h"
#include "cli/duration.h"
#include "cli/launch_flags.h"
#include "container/user_namespace.h"
#include "sandbox/sealed_program.h"
#include "stage/listing.h"

namespace runcell::cli {
namespace {

using trying::TryMount;

constexpr Flag flags[] = {
    {"name", "", "ID", "the id of the container and its record (default: a random one)"},
    {"rootfs", "", "DIR|host", "the root, to which writes are thrown away (default: the host's system)"},
    {"mount", "", "PATH[:AT][:MODE]", "add a path of the host's; MODE is ro (the default), rw or staged"},
    {"env", "e", "NAME[=VALUE]", "set a variable, or pass on this one's"},
    {"allow", "", "DESTINATION",
     "let it reach a host, *.suffix, address or range, with an optional :port, or all"},
    {"deny", "", "DESTINATION", "keep it from one, whatever is allowed"},
    timeout_flag};

TryMount parse_mount(const std::string& text) {
    constexpr Named<TryMount::Access> modes[] = {{"ro", TryMount::Access::read},
                                                 {"rw", TryMount::Access::write},
                                                 {"staged", TryMount::Access::staged}};
    std::vector<std::string> parts = split(text, ':');
    TryMount mount;
    for (const auto& [name, access] : modes) {
        if (parts.size() < 2 || parts.back() != name) continue;
        mount.access = access;
        parts.pop_back();
        break;
    }
    if (parts.empty() || parts.size() > 2 || (parts.size() == 2 && !parts.back().starts_with('/')))
        fail("--mount: \"{}\" is not PATH[:AT][:ro|rw|staged], where AT is absolute", text);
    mount.source = within("--mount", [&] { return real_path(parts.front()); });
    mount.destination = absolute_path(parts.back());
    return mount;
}

trying::TryOptions read_options(const Arguments& arguments) {
    trying::TryOptions options{
        .id = arguments.value("name", format("try-{:08x}", random_value<std::uint32_t>())),
        .command = arguments.operands(),
        .timeout = read_duration(arguments, "timeout")};
    if (const std::string root = arguments.value("rootfs", "host"); root != "host")
        options.root = within("--rootfs", [&] { return real_path(root); });
    for (const std::string& text : arguments.values("mount")) options.mounts.push_back(parse_mount(text));
    for (const std::string& variable : arguments.values("env")) {
        if (variable.empty() || variable.starts_with('=')) fail("--env: a variable needs a name");
        const char* value = std::getenv(variable.c_str());
        const bool has_value = variable.find('=') != std::string::npos;
        if (!has_value && value == nullptr) fail("--env: {} is not set here", variable);
        options.environment.push_back(has_value ? variable : format("{}={}", variable, value));
    }
    return options;
}

// The configuration file's rules hold as well.
void add_rules(Settings& settings, const Arguments& arguments) {
    net::Policy& policy = settings.policy ? *settings.policy : settings.policy.emplace();
    for (const std::string& rule : arguments.values("allow"))
        policy.allow.push_back(within("--allow", [&] { return net::Rule::parse(rule); }));
    for (const std::string& rule : arguments.values("deny"))
        policy.deny.push_back(within("--deny", [&] { return net::Rule::parse(rule); }));
}

std::string last_line(const Json& document) {
    const Field record(document);
    const auto id = record["id"].as<std::string>();
    const Json changes = record["changes"].json();
    std::string line = format("runcell: {}: ", id);
    if (record["outcome"]["kind"].as<std::string>() == "timeout") line += "timed out; ";
    if (parse_number<std::uint64_t>(record["resources"]["oomKills"].json().text()) > 0U)
        line += "a process was killed for lack of memory; ";
    line += stage::summarize(changes);
    if (const Json* files = changes.find("files"); files == nullptr || !files->items().empty())
        line += " (see `runcell stage diff`)";
    if (const std::size_t refused = record["refused"].json().items().size())
        line += format("; {} refused by the network policy (see `runcell record`)", refused);
    return line + '\n';
}

void report(const std::string& line) try { write_all(STDERR_FILENO, line); } catch (const SystemError&) {
    // Ctrl-C ends the rest of a pipeline too, and a hang-up the terminal. The status still matters.
}

// Only a program that was started inside a user namespace may join those of its hidden children.
[[noreturn]] void start_again_as_own_root(char** argv) {
    container::become_own_root();
    check(::unshare(CLONE_NEWNS),
          "make a mount namespace");  // In which the program can be sealed without a copy.
    const std::string program = real_path("/proc/self/exe");
    ::execv(program.c_str(), argv);
    throw SystemError(errno, "run", program);
}

int try_it(const Invocation& call) {
    if (::geteuid() != 0) start_again_as_own_root(call.argv);
    if (call.settings.executor == ExecutorKind::host) sandbox::run_from_sealed_program(call.argv);
    Settings settings = call.settings;
    add_rules(settings, call.arguments);
    const trying::TryOptions options = read_options(call.arguments);
    try {
        const auto [status, record] = trying::run_command(settings, options);
        report(last_line(record));
        return status;
    } catch (const std::runtime_error& error) {
        // As in a shell.
        const std::string_view reason = error.what();
        if (!reason.starts_with("exec: ")) throw;
        const bool found = reason.ends_with(describe_errno(EACCES));
        log::error(
            format("{}{}", reason,
                   found ? "" : "; to use a program from another folder, --mount that and give its path"));
        return found ? 126 : 127;
    }
}

}  // namespace

constexpr Command try_command{"try",
                              "[--] COMMAND [ARG...]",
                              "run a command with no image, and the current folder staged",
                              try_it,
                              flags,
                              1,
                              Command::any_number,
                              125};

}  // namespace runcell::cli
