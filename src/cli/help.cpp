#include "cli/help.h"

#include <seccomp.h>

#include "oci/spec.h"

namespace runcell::cli {
namespace {

std::string describe(const Flag& flag) {
    const std::string letter = *flag.letter == '\0' ? "" : format("-{},", flag.letter);
    return format("  {:<3} {:<28} {}\n", letter, format("--{} {}", flag.name, flag.value), flag.help);
}

std::string describe(std::span<const Flag> flags) {
    std::string text;
    for (const Flag& flag : flags) text += describe(flag);
    return text + describe(help_flag);
}

}  // namespace

std::string program_help(std::span<const Command* const> commands, std::span<const Flag> global_flags) {
    std::string text =
        "NAME:\n  runcell - an OCI runtime that runs each container in a microVM\n\n"
        "USAGE:\n  runcell [global options] COMMAND [options] [arguments]\n\nCOMMANDS:\n";
    for (const Command* command : commands) text += format("  {:<10} {}\n", command->name, command->summary);
    return format("{}\nGLOBAL OPTIONS:\n{}", text, describe(global_flags));
}

std::string command_help(const Command& command) {
    return format("NAME:\n  runcell {} - {}\n\nUSAGE:\n  {}\n\nOPTIONS:\n{}", command.name, command.summary,
                  usage_of(command), describe(command.flags));
}

std::string usage_of(const Command& command) {
    const char* options = command.flags.empty() ? "" : " [options]";
    return std::string(trim(format("runcell {}{} {}", command.name, options, command.operands)));
}

// Docker reads the first line as "NAME version V".
std::string version_text() {
    const scmp_version& seccomp = *::seccomp_version();
    return format("runcell version {}\nspec: {}\nlibseccomp: {}.{}.{}\n", RUNCELL_VERSION, oci::spec_version,
                  seccomp.major, seccomp.minor, seccomp.micro);
}

}  // namespace runcell::cli
