#include "cli/global_flags.h"

#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "container/user_namespace.h"

namespace runcell::cli {
namespace {

// A file in a closed folder, or behind a broken link, may hold the network policy.
bool is_surely_absent(const std::string& path) {
    struct stat status {};
    return ::lstat(path.c_str(), &status) < 0 && errno == ENOENT;
}

// Under sudo or setpriv, HOME may still be another user's.
bool is_own(const std::string& path) {
    struct stat status {};
    return ::lstat(path.c_str(), &status) == 0 &&
           (status.st_uid == ::geteuid() || ::geteuid() != 0 || container::is_rootless());
}

void apply_file(Settings& settings, const std::string& file) {
    const Json document = Json::load(file);
    const std::size_t known = settings.try_settings.size();
    within(file, [&] { apply_settings(settings, Field(document)); });
    for (TrySettings& added : std::span(settings.try_settings).subspan(known))
        added.origin.insert(0, file + ": ");
}

}  // namespace

void configure_log(const Arguments& globals) {
    const bool json = globals.choice("log-format", {"text", "json"}) == "json";
    const std::string path = globals.value("log");
    within("--log", [&] {
        log::configure({path == "/dev/stderr" ? "" : path, json ? log::Format::json : log::Format::text,
                        globals.on("debug")});
    });
}

Settings read_settings(const Arguments& globals, std::string_view program) {
    Settings settings = default_settings();
    if (!globals.given("config") && !is_surely_absent(default_settings_file))
        apply_file(settings, default_settings_file);
    if (const std::string users = users_settings_file(); is_own(users)) apply_file(settings, users);
    if (globals.given("config")) apply_file(settings, globals.value("config"));
    if (file_name(program) == "runcell-host") settings.executor = ExecutorKind::host;

    for (const std::string name : {"executor", "accel", "boot", "cache", "records"}) {
        if (!globals.given(name)) continue;
        const Json value = name == "cache" || name == "records" ? globals.path(name) : globals.value(name);
        apply_setting(settings, name, Field(value, "--" + name));
    }
    if (globals.given("root")) settings.root = globals.path("root");
    if (settings.root.empty()) fail("--root: must name a folder");
    settings.systemd_cgroup = globals.on("systemd-cgroup");
    const std::string rootless = globals.choice("rootless", {"auto", "true", "false"});
    if (rootless != "auto") settings.rootless = rootless == "true";
    return settings;
}

}  // namespace runcell::cli
