// The options of `try`, from the configuration files, the flags and the project's own file, in that order.
#pragma once

#include "cli/command.h"
#include "cli/launch_flags.h"
#include "try/options.h"

namespace runcell::cli {

inline constexpr Flag try_flags[] = {
    {"name", "", "ID", "the id of the container and its record (default: a random one)"},
    {"continue", "c", "", "go on from this folder's latest run: its changes, home and what it installed"},
    {"from", "", "ID", "the same, from that run"},
    {"profile", "", "NAME", "take options from this profile of the configuration file"},
    {"rootfs", "", "DIR|host", "the root, which is never written (default: the host's system)"},
    {"image", "", "REF", "take the root from Docker, Podman, an archive or a registry"},
    {"pull", "", "", "fetch that image again"},
    {"mount", "", "PATH[:AT][:MODE]", "add a path of the host's; MODE is ro (the default), rw or staged"},
    {"hide", "", "GLOB", "keep these files of the folder from the command"},
    {"show", "", "GLOB", "let it see these, though they would be hidden"},
    {"env", "e", "NAME[=VALUE]", "set a variable, or pass on this one's"},
    {"secret", "", "NAME@HOST[:PORT]",
     "give it a placeholder, which becomes your value in requests to that host"},
    {"allow", "", "DESTINATION",
     "let it reach a host, *.suffix, address or range, with an optional :port, or all"},
    {"deny", "", "DESTINATION", "keep it from one, whatever is allowed"},
    {"publish", "p", "[HOSTPORT:]PORT", "open a port of the command's on the host's loopback"},
    {"cpus", "", "N", "the processors' time that it may use, such as 1.5"},
    {"memory", "m", "SIZE", "the memory that it may use, such as 2g"},
    timeout_flag};

trying::TryOptions read_try_options(const Invocation& call);

// A project's own files may only narrow what the command gets.
void narrow_by_project_files(trying::TryOptions& options);

}  // namespace runcell::cli
