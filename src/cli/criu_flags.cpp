#include "cli/criu_flags.h"

#include "base/file.h"

namespace runcell::cli {

std::string read_criu_flags(const Arguments& arguments) {
    constexpr const char* not_incremental = "a checkpoint is always whole";
    constexpr const char* not_remote =
        "a checkpoint is only written to a folder; `restore --memory uffd` loads it lazily";
    constexpr const char* from_config = "the profile is the config's";
    constexpr Named<const char*> refused[] = {
        {"auto-dedup", not_incremental}, {"pre-dump", not_incremental},     {"parent-path", not_incremental},
        {"lazy-pages", not_remote},      {"page-server", not_remote},       {"status-fd", not_remote},
        {"lsm-profile", from_config},    {"lsm-mount-context", from_config}};
    for (const auto& [name, reason] : refused) {
        const std::string value = arguments.value(std::string(name));
        if (!value.empty() && value != "false") fail("--{} is not supported: {}", name, reason);
    }
    arguments.choice("manage-cgroups-mode", {"soft", "ignore"});
    for (const std::string& name : arguments.values("empty-ns")) {
        if (name != "network") fail("--empty-ns: only the network namespace can be left out");
    }
    return absolute_path(arguments.value("image-path", "checkpoint"));
}

}  // namespace runcell::cli
