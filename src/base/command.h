// Another program, running beside this one.
#pragma once

#include "base/process.h"

namespace runcell {

struct CommandPlan {
    std::vector<std::string> words;  // The first is looked up on the PATH.
    std::vector<std::string> environment = current_environment();
    std::string folder;
    std::string_view input;
    bool is_shown = false;  // All that it says goes to this process's standard error.
};

class RunningCommand {
public:
    explicit RunningCommand(const CommandPlan& plan);

    // Waits, and returns its standard output. Throws if its status is greater than `highest_status`.
    std::string finish(int highest_status = 0);

private:
    std::string name_;
    Fd output_, errors_;
    Child child_;
};

}  // namespace runcell
