#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/log.h"
#include "base/phases.h"
#include "base/process_title.h"
#include "cli/command.h"
#include "cli/global_flags.h"
#include "cli/help.h"

namespace runcell::cli {
namespace {

constexpr const Command* commands[] = {
    &create_command,  &start_command,  &run_command,      &exec_command,   &state_command,
    &list_command,    &ps_command,     &events_command,   &wait_command,   &kill_command,
    &pause_command,   &resume_command, &update_command,   &delete_command, &checkpoint_command,
    &restore_command, &spec_command,   &features_command, &doctor_command, &try_command,
    &stage_command,   &record_command, &prune_command};

// Undoes what a careless caller can pass on.
void settle_process() {
    // A closed standard stream would be taken by the next file opened, and handed to the container.
    for (int stream = 0; stream < 3; ++stream) {
        if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDWR);  // NOLINT(android-cloexec-open)
    }
    std::signal(SIGCHLD, SIG_DFL);  // Ignoring it discards children's exit statuses.
}

int show(std::string_view text) {
    print(text);
    return 0;
}

const Command& find_command(const std::string& name, bool for_help) {
    const auto* found = std::ranges::find(commands, name, &Command::name);
    if (found != std::end(commands)) return **found;
    if (for_help) fail("No help topic for '{}'; see runcell --help", name);
    fail("there is no command \"{}\"; see runcell --help", name);
}

int dispatch(char** argv, std::vector<std::string> words, int& failure_status) {
    const Arguments globals(global_flags, std::move(words), Arguments::Order::flags_first);
    words = globals.operands();
    if (globals.on("version")) return show(version_text());
    if (globals.on("help") || words.empty() || words.front() == "help") {
        return show(words.size() > 1 ? command_help(find_command(words[1], true))
                                     : program_help(commands, global_flags));
    }
    configure_log(globals);

    const Command& command = find_command(words.front(), words.back() == "-h" || words.back() == "--help");
    const auto order =
        command.most_operands == Command::any_number ? Arguments::Order::flags_first : Arguments::Order::any;
    const Arguments arguments(command.flags, {words.begin() + 1, words.end()}, order, global_flags);
    if (arguments.on("help")) return show(command_help(command));
    const std::vector<std::string>& operands = arguments.operands();
    if (operands.size() < command.least_operands || operands.size() > command.most_operands) {
        fail("wrong number of arguments; the usage is: {}", usage_of(command));
    }

    failure_status = command.failure_status;
    const Settings settings = read_settings(globals, argv[0]);
    const std::string goal =
        operands.empty() ? std::string(command.name) : format("{} {}", command.name, operands.front());
    const int status = within(goal, [&] { return command.run({settings, arguments, argv}); });
    phases::log(goal);
    return status;
}

}  // namespace
}  // namespace runcell::cli

int main(int argc, char** argv) {
    using namespace runcell;
    int failure_status = 1;
    try {
        phases::begin("runtime");
        cli::settle_process();
        if (argc == 0) fail("no program name was given");
        note_own_arguments({argv, argv + argc});
        return cli::dispatch(argv, {argv + 1, argv + argc}, failure_status);
    } catch (const std::exception& error) {
        log::error(error.what());
        return failure_status;
    }
}
