#pragma once

#include "cli/arguments.h"
#include "settings/settings.h"

namespace runcell::cli {

inline constexpr Flag global_flags[] = {
    {"root", "", "DIR", "where containers' state is kept (default /run/runcell)"},
    {"executor", "", "vm|host", "run containers in microVMs, or on the host's kernel"},
    {"accel", "", "auto|kvm|software", "what runs a VM's processors"},
    {"boot", "", "auto|cold", "resume VMs from a template, or boot each afresh"},
    {"config", "", "FILE", "the configuration file (default /etc/runcell/config.json)"},
    {"cache", "", "DIR", "where templates are kept (default /run/runcell-cache)"},
    {"records", "", "DIR",
     "record every run, and keep records and stages here (default /var/lib/runcell/records)"},
    {"log", "", "FILE", "append the log to this file"},
    {"log-format", "", "text|json", "the format of the log"},
    {"debug", "", "", "log more"},
    {"systemd-cgroup", "", "", "have systemd make the cgroup; cgroupsPath is slice:prefix:name"},
    {"rootless", "", "auto|true|false", "do without a cgroup that this user may not make"},
    {"criu", "", "PATH", "accepted for engines that pass it; runcell never runs CRIU"},
    {"version", "v", "", "show the version"},
};

void configure_log(const Arguments& globals);

// The defaults, then the configuration file, then the program's name, then the flags.
Settings read_settings(const Arguments& globals, std::string_view program);

}  // namespace runcell::cli
