#include "try/try.h"

#include <sched.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "cli/try_options.h"
#include "container/user_namespace.h"
#include "image/store.h"
#include "net/policy/localhost.h"
#include "sandbox/sealed_program.h"
#include "stage/listing.h"

namespace runcell::cli {
namespace {

std::string about_refusals(const Field& refused) {
    const std::vector<Json>& all = refused.json().items();
    if (all.empty()) return {};
    const Field first(all.front());
    const auto place = first["destination"].as<std::string>();
    return format("; {} refused by the network policy (see `runcell record`){}", all.size(),
                  first["kind"].as<std::string>() == "secret"
                      ? ""
                      : format("; --allow lets it reach one, such as {}", place));
}

std::string last_line(const trying::TryResult& result) {
    const Field record(result.record);
    const auto id = record["id"].as<std::string>();
    const Json changes = record["changes"].json();
    std::string line = format("runcell: {}: ", id);
    if (record["outcome"]["kind"].as<std::string>() == "timeout") line += "timed out; ";
    if (parse_number<std::uint64_t>(record["resources"]["oomKills"].json().text()) > 0U)
        line += "a process was killed for lack of memory; ";
    line += stage::summarize(changes);
    if (const Json* files = changes.find("files"); files == nullptr || !files->items().empty())
        line += " (see `runcell stage diff`)";
    std::vector<std::string> hidden = record["hidden"].list<std::string>();
    std::erase_if(hidden, [&](const std::string& name) {
        return std::ranges::count(result.said_to_be_hidden, name) > 0;
    });
    if (!hidden.empty()) line += format("; hidden from it: {}", printable(stage::first_of(hidden)));
    return line + about_refusals(record["refused"]) + '\n';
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

// Once, though the program may start again.
std::string fetch_image(const Settings& settings, const trying::TryOptions& options) {
    constexpr const char* marker = "RUNCELL_TRY_IMAGE";
    if (options.image.empty()) return {};
    if (std::getenv(marker) == nullptr)
        ::setenv(marker,
                 within("--image " + options.image,
                        [&] { return image::Store(settings.records).fetch(options.image, options.pull); })
                     .c_str(),
                 1);
    return environment_variable(marker);
}

// Each is let go again, for the process that will serve it.
void check_ports(const net::Policy& network) {
    std::vector<std::vector<Fd>> held;
    held.reserve(network.published.size());
    for (const net::PublishedPort& port : network.published) {
        held.push_back(within("--publish", [&] { return net::listen_on_localhost(port.on_host); }));
        if (net::localhost_ports(network).contains(port.inside))
            fail("--publish: port {} is the host's inside, by the rule localhost:{}", port.inside,
                 port.inside);
    }
}

int try_it(const Invocation& call) {
    trying::TryOptions options = read_try_options(call);
    trying::Preparations preparations;
    if (!options.secrets.empty())
        preparations.secrets =
            within("--secret", [&] { return trying::hold_secrets_apart(options, call.argv); });
    check_ports(options.network);
    preparations.image_id = fetch_image(call.settings, options);
    if (::geteuid() != 0) start_again_as_own_root(call.argv);
    if (call.settings.executor == ExecutorKind::host) sandbox::run_from_sealed_program(call.argv);
    narrow_by_project_files(options);
    try {
        const trying::TryResult result = trying::run_command(call.settings, options, std::move(preparations));
        report(last_line(result));
        return result.status;
    } catch (const std::runtime_error& error) {
        // As in a shell.
        const std::string_view reason = error.what();
        if (!reason.starts_with("exec: ")) throw;
        const bool found = reason.ends_with(describe_errno(EACCES));
        log::error(format(
            "{}{}", reason,
            found ? "" : "; to use a program that is not on your PATH, --mount that and give its path"));
        return found ? 126 : 127;
    }
}

}  // namespace

constexpr Command try_command{"try",
                              "[--] COMMAND [ARG...]",
                              "run a command with no image, and the current folder staged",
                              try_it,
                              try_flags,
                              1,
                              Command::any_number,
                              125};

}  // namespace runcell::cli
