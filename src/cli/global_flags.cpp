#include "cli/global_flags.h"

#include "base/file.h"
#include "base/log.h"
#include "base/path.h"

namespace runcell::cli {
namespace {

// A file in a closed folder, or behind a broken link, may hold the network policy.
bool is_surely_absent(const std::string& path) {
    struct stat status {};
    return ::lstat(path.c_str(), &status) < 0 && errno == ENOENT;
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
    const std::string file = globals.value("config", default_settings_file);
    if (globals.given("config") || !is_surely_absent(file)) {
        const Json document = Json::load(file);
        within(file, [&] { apply_settings(settings, Field(document)); });
    }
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
