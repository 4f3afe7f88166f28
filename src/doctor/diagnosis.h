// What this host can do, for `doctor`.
#pragma once

#include <string>
#include <vector>

#include "settings/settings.h"

namespace runcell::doctor {

struct Finding {
    std::string subject;
    bool needed = false;  // With these settings, no container runs without it.
    bool works = false;
    std::string detail;  // What was found, or what is wrong and its cure.
};

std::vector<Finding> diagnose(const Settings& settings);
bool is_usable(const std::vector<Finding>& findings);

}  // namespace runcell::doctor
