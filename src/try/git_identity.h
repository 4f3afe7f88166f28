// The name and address under which the caller commits, and nothing else of git's configuration.
#pragma once

#include "base/command.h"
#include "try/project.h"

namespace runcell::trying {

class GitIdentity {
public:
    explicit GitIdentity(const Homes& homes);  // Git is asked while the container is being set up.

    bool may_exist() const { return asked_.has_value(); }
    std::string take_as_system_configuration();

private:
    std::optional<RunningCommand> asked_;
};

}  // namespace runcell::trying
