#include "settings/settings.h"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <functional>

#include "base/error.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "container/user_namespace.h"

namespace runcell {
namespace {

using executor::vm::Accelerator;

std::string program_folder() {
    char program[PATH_MAX + 1] = {};
    check(::readlink("/proc/self/exe", program, PATH_MAX), "find the program's own path");
    return parent_path(program);
}

// Beside the program in the build tree; under ../lib once installed.
std::string either_place(const std::string& when_built, const std::string& when_installed) {
    const std::string folder = program_folder();
    const std::string beside = join_path(folder, when_built),
                      installed = join_path(folder, "../lib/runcell/" + when_installed);
    return !exists(beside) && exists(installed) ? installed : beside;
}

std::string absolute(const Field& field) {
    auto path = field.as<std::string>();
    if (!path.starts_with('/')) field.reject("must be an absolute path");
    return path;
}

// A second file adds to the rules of the first.
void add_rules(net::Policy& policy, const Field& network) {
    refuse_repeated_keys(network);
    for (const auto& [key, rules] : network.members()) {
        if (!equal_ignoring_case(key, "allow") && !equal_ignoring_case(key, "deny"))
            rules.reject("unknown key; the keys are allow, deny");
    }
    const auto parse = [](const Field& rule) {
        const auto text = rule.as<std::string>();
        return within(rule.path(), [&] { return net::Rule::parse(text); });
    };
    std::ranges::move(network["allow"].list(parse), std::back_inserter(policy.allow));
    std::ranges::move(network["deny"].list(parse), std::back_inserter(policy.deny));
}

void add_try_settings(Settings& settings, const std::optional<std::string>& profile, const Field& options) {
    refuse_repeated_keys(options);
    settings.try_settings.push_back({options.path(), profile, options.json()});
}

void add_profiles(Settings& settings, const Field& profiles) {
    refuse_repeated_keys(profiles);
    for (const auto& [name, options] : profiles.members()) add_try_settings(settings, name, options);
}

}  // namespace

// JSON's last would win, and the first may hold a policy.
void refuse_repeated_keys(const Field& object) {
    for (const auto& [key, value] : object.members()) {
        if (&value.json() != &object[key].json()) value.reject("the key is given twice");
    }
}

void apply_setting(Settings& settings, std::string_view key, const Field& value) {
    static constexpr Named<std::optional<Accelerator>> accelerators[] = {
        {"auto", std::nullopt}, {"kvm", Accelerator::kvm}, {"software", Accelerator::software}};
    static constexpr Named<bool> boots[] = {{"auto", false}, {"cold", true}};
    constexpr unsigned most_mib = 1 << 20;

    executor::vm::VmSettings& vm = settings.vm;
    const Named<std::function<void()>> keys[] = {
        {"executor", [&] { settings.executor = value.one_of(executors, "executor"); }},
        {"accel", [&] { vm.accelerator = value.one_of(accelerators, "accelerator"); }},
        {"boot", [&] { vm.cold_boot = value.one_of(boots, "way to boot"); }},
        {"cache", [&] { vm.cache = absolute(value); }},
        {"records", [&] { settings.records = absolute(value), settings.records_every_run = true; }},
        {"network",
         [&] { add_rules(settings.policy ? *settings.policy : settings.policy.emplace(), value); }},
        {"try", [&] { add_try_settings(settings, std::nullopt, value); }},
        {"profiles", [&] { add_profiles(settings, value); }},
        {"kernel", [&] { vm.kernel = absolute(value), vm.other_firmware = true; }},
        {"initrd", [&] { vm.initrd = absolute(value), vm.other_firmware = true; }},
        {"memoryMiB", [&] { vm.memory_mib = value.in_range<unsigned>(128, most_mib); }},
        {"cpus", [&] { vm.cpus = value.in_range<unsigned>(1, vmm::most_cpus); }},
        {"maxMemoryMiB", [&] { vm.max_memory_mib = value.in_range<unsigned>(128, most_mib); }},
        {"maxCpus", [&] { vm.max_cpus = value.in_range<unsigned>(1, vmm::most_cpus); }},
        {"guestTimeoutSeconds",
         [&] { vm.guest_timeout = std::chrono::seconds(value.in_range<unsigned>(1, 86400)); }},
    };
    const auto* known =
        std::ranges::find_if(keys, [&](const auto& entry) { return equal_ignoring_case(entry.name, key); });
    if (known == std::end(keys)) value.reject("unknown key; the keys are " + join(names_of(keys), ", "));
    if (value) known->value();
}

Settings default_settings() {
    Settings settings{.root = default_state_root, .records = "/var/lib/runcell/records"};
    settings.vm.cache = "/run/runcell-cache";  // Only in a tmpfs can templates count on huge pages.
    if (container::is_rootless()) {
        const std::string runtime_folder = environment_variable("XDG_RUNTIME_DIR");
        const std::string cache_folder = environment_variable("XDG_CACHE_HOME");
        const std::string home = environment_variable("HOME");
        if (!runtime_folder.empty()) settings.root = runtime_folder + "/runcell";
        if (!home.empty()) settings.vm.cache = home + "/.cache/runcell";
        if (!home.empty()) settings.records = home + "/.local/state/runcell/records";
        if (const std::string state = environment_variable("XDG_STATE_HOME"); !state.empty())
            settings.records = state + "/runcell/records";
        if (!cache_folder.empty()) settings.vm.cache = cache_folder + "/runcell";
        if (!runtime_folder.empty()) settings.vm.cache = runtime_folder + "/runcell-cache";
    }
    const std::string firmware = either_place("firmware", "");
    settings.vm.kernel = firmware + "/vmlinux";
    settings.vm.initrd = firmware + "/initrd";
    return settings;
}

std::string users_settings_file() {
    const std::string folder = environment_variable("XDG_CONFIG_HOME"), home = environment_variable("HOME");
    return folder.starts_with('/') ? folder + "/runcell/config.json"
           : home.starts_with('/') ? home + "/.config/runcell/config.json"
                                   : "";
}

std::string installed_file(const std::string& name) {
    return either_place(name, name);
}

void apply_settings(Settings& settings, const Field& document) {
    refuse_repeated_keys(document);
    for (const auto& [key, value] : document.members()) apply_setting(settings, key, value);
}

}  // namespace runcell
