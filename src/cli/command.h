#pragma once

#include <unistd.h>

#include <span>
#include <string_view>

#include "base/fd.h"
#include "cli/arguments.h"
#include "settings/settings.h"

namespace runcell::cli {

struct Invocation {
    const Settings& settings;
    const Arguments& arguments;
    char** argv;

    const std::string& id() const { return arguments.operands().front(); }
};

struct Command {
    static constexpr std::size_t any_number = SIZE_MAX;

    std::string_view name;
    std::string_view operands;  // As help shows them.
    std::string_view summary;
    int (*run)(const Invocation&);
    std::span<const Flag> flags;
    std::size_t least_operands = 1;
    std::size_t most_operands = 1;  // With any_number, what follows the first is not read as flags.
    int failure_status = 1;
};

extern const Command create_command, start_command, run_command, exec_command, state_command, list_command,
    ps_command, events_command, wait_command, kill_command, pause_command, resume_command, update_command,
    delete_command, spec_command, features_command, doctor_command, try_command, stage_command,
    record_command, prune_command, checkpoint_command, restore_command;

inline void print(std::string_view text) {
    write_all(STDOUT_FILENO, text);
}

}  // namespace runcell::cli
