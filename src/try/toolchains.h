// The programs on the caller's PATH that lie outside the system's folders, with what they need to run.
#pragma once

#include <map>

#include "try/project.h"

namespace runcell::trying {

inline constexpr const char* system_folders[] = {"/bin",    "/etc", "/lib",  "/lib32", "/lib64",
                                                 "/libx32", "/opt", "/sbin", "/usr"};
inline constexpr const char* system_search_path =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

struct Toolchains {
    static Toolchains find(const Project& project, const Homes& homes,
                           const std::vector<std::string>& own_folders);

    std::map<std::string, std::string>
        sources;                           // Real paths, by where they are to show. None lies in another.
    std::vector<std::string> excluded;     // Settings among those, which may hold a login.
    std::vector<std::string> environment;  // PATH, and what tells a toolchain where it is.
};

}  // namespace runcell::trying
