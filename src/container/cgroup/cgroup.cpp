#include "container/cgroup/cgroup.h"

#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/path.h"
#include "container/cgroup/construction.h"
#include "container/cgroup/device_filter.h"
#include "container/cgroup/layout.h"
#include "container/cgroup/members.h"
#include "container/cgroup/scope.h"
#include "container/cgroup/stats.h"

namespace runcell::container {

using namespace cgroup;

namespace {

bool in_user_namespace() {
    const std::string map = read_control("/proc/self", "uid_map").value_or("0 0 4294967295");
    return split(map, ' ') != std::vector<std::string>{"0", "0", "4294967295"};
}

bool is_denial(const SystemError& error) {
    return error.code() == EACCES || error.code() == EPERM || error.code() == EROFS;
}

}  // namespace

struct Cgroup::State {
    Folders folders;
    bool rootless = false;
    std::optional<Scope> scope;
    const ScopeDriver* driver = nullptr;

    std::unique_ptr<Placeholder> placeholder;
    std::string birth_path;
    Fd birth_folder;

    const ScopeDriver& systemd() const {
        if (driver == nullptr) fail("systemd cgroups are not available here");
        return *driver;
    }

    void make_folder(const Hierarchy& hierarchy, Construction& construction) const;
    void make_folders(Construction& construction);
    void restrict_devices(const DevicePolicy& policy) const;
    bool is_v2_alone() const { return folders.all.empty() ? host_is_pure_v2() : folders.pure_v2(); }
    ScopeLimits translate(const oci::Resources& resources) const;
    void limit(ScopeLimits limits, const oci::Resources& resources, const std::function<void()>& then) const;
    void share_limits(const Scope& unit, const ScopeLimits& limits) const;
};

void Cgroup::State::make_folder(const Hierarchy& hierarchy, Construction& construction) const {
    if (rootless && !scope && is_v2(hierarchy) && !may_move_to(hierarchy)) {
        throw SystemError(EACCES, "move processes to", hierarchy.path);
    }
    if (!construction.make(hierarchy.path) && !scope) {
        refuse_if_occupied(hierarchy);
        const std::string procs = hierarchy.path + "/cgroup.procs";
        check(::access(procs.c_str(), W_OK), "write to", procs);
    }
    if (hierarchy.name.empty()) enable_controllers(hierarchy);
    if (has_v1_controller(hierarchy, "cpuset")) inherit_cpuset(hierarchy);
}

void Cgroup::State::make_folders(Construction& construction) {
    for (const Hierarchy& hierarchy : std::exchange(folders.all, {})) {
        try {
            make_folder(hierarchy, construction);
            folders.all.push_back(hierarchy);
        } catch (const SystemError& error) {
            if (!rootless || !is_denial(error)) throw;
            log::info(format("going without a cgroup: {}", error.what()));
        }
    }
}

void Cgroup::State::restrict_devices(const DevicePolicy& policy) const try {
    if (folders.v2() != nullptr && folders.v1("devices") == nullptr) {
        within("linux.resources.devices", [&] { attach_device_filter(policy, *folders.v2()); });
    } else {
        cgroup::apply(v1_device_settings(policy, folders.read("devices.list").value_or("a")), folders);
    }
} catch (const std::exception& error) {
    // Such a container can reach no device that its user could not.
    if (!rootless && !in_user_namespace()) throw;
    log::info(format("going without device rules: {}", error.what()));
}

ScopeLimits Cgroup::State::translate(const oci::Resources& resources) const {
    ScopeLimits limits{.current = [this](std::string_view file) { return folders.read(file); }};
    limits.settings = (is_v2_alone() ? v2_settings : v1_settings)(resources, limits.current);
    return limits;
}

void Cgroup::State::limit(ScopeLimits limits, const oci::Resources& resources,
                          const std::function<void()>& then) const {
    cgroup::apply(limits.settings, folders);
    if (!resources.devices.empty() && !folders.all.empty()) {
        const DevicePolicy policy = device_policy(resources.devices);
        restrict_devices(policy);
        if (!is_v2_alone()) limits.v1_devices = policy;
    }
    then();
    // Last, so that systemd never keeps a limit that the kernel refused.
    if (scope) share_limits(*scope, limits);
}

// systemd answers by writing the cgroup's files afresh, from what it knows.
void Cgroup::State::share_limits(const Scope& unit, const ScopeLimits& limits) const {
    Settings beyond_systemd;  // It rounds the quota, and only its later versions can be told the other two.
    for (const char* file : {"cpu.max", "cpu.cfs_quota_us", "cpu.idle", "memory.oom.group"}) {
        if (const auto value = folders.read(file)) beyond_systemd.push_back({file, file, *value});
    }
    std::optional<TemporaryFreeze> frozen_meanwhile;  // On v1 it denies every device for a moment.
    if (!folders.pure_v2()) frozen_meanwhile.emplace(folders);
    systemd().set_limits(unit, limits);
    cgroup::apply(beyond_systemd, folders);
}

Cgroup::Cgroup() : state_(std::make_unique<State>()) {}
Cgroup::Cgroup(Cgroup&&) noexcept = default;
Cgroup& Cgroup::operator=(Cgroup&&) noexcept = default;
Cgroup::~Cgroup() = default;

Cgroup Cgroup::locate(const CgroupRequest& request, const ScopeDriver* systemd) {
    Cgroup located;
    State& state = *located.state_;
    state.rootless = request.rootless;
    state.driver = systemd;
    std::string path = request.path.empty() ? request.container_id : request.path;
    if (request.systemd) {
        const Scope scope = name_scope(request);
        if (scope.user && !host_is_pure_v2()) fail("rootless systemd cgroups need cgroup v2");
        path = join_path('/' + state.systemd().manager_cgroup(scope.user), scope_path(scope));
        state.scope = scope;
    }
    state.folders = find_folders(path);
    if (state.folders.all.empty() && !request.rootless) fail("no cgroups are mounted at {}", mount_root);
    for (const Hierarchy& hierarchy : state.folders.all) refuse_if_occupied(hierarchy);
    return located;
}

Cgroup Cgroup::from_json(const Field& recorded, const ScopeDriver* systemd) {
    Cgroup restored;
    State& state = *restored.state_;
    for (const auto& [name, path] : recorded["paths"].members()) {
        const Hierarchy hierarchy{name, clean_path(path.as<std::string>())};
        // A damaged record must not make destroy() kill everything on the host.
        const std::string root = root_of(hierarchy);
        if (!is_within(root, mount_root) || !is_within(parent_path(hierarchy.path), root)) {
            path.reject("expected a cgroup below " + root);
        }
        state.folders.all.push_back(hierarchy);
    }
    state.rootless = recorded["rootless"].or_else<bool>();
    state.driver = systemd;
    if (const Field unit = recorded["unit"])
        state.scope = {.unit = unit.as<std::string>(), .user = state.rootless};
    return restored;
}

Json Cgroup::to_json() const {
    Json record = Json::object({{"paths", Json::object()}});
    for (const Hierarchy& hierarchy : hierarchies()) record["paths"].add(hierarchy.name, hierarchy.path);
    if (state_->rootless) record["rootless"] = true;
    if (const std::optional<Scope>& scope = state_->scope) record["unit"] = scope->unit;
    return record;
}

const std::vector<Cgroup::Hierarchy>& Cgroup::hierarchies() const {
    return state_->folders.all;
}

Cgroup Cgroup::below(const std::vector<std::string>& choices) const {
    Cgroup nested = from_json(Field(to_json()), state_->driver);
    for (const std::string& choice : choices) {
        const std::size_t colon = choice.find(':');
        if (colon == std::string::npos && choices.size() > 1)
            fail("invalid --cgroup argument: {} (missing <controller>: prefix)", choice);
        const std::vector<std::string> controllers =
            split(choice.substr(0, colon == std::string::npos ? 0 : colon), ',');
        for (const std::string& controller : controllers) {
            if (state_->folders.v1(controller) == nullptr)
                fail("--cgroup: unknown controller {}", controller);
        }
        for (std::size_t index = 0; index < hierarchies().size(); ++index) {
            const Hierarchy& own = hierarchies()[index];
            const auto in_it = [&](const std::string& controller) {
                return has_v1_controller(own, controller);
            };
            if (!controllers.empty() && std::ranges::none_of(controllers, in_it)) continue;
            const std::string path = join_path(own.path, choice.substr(colon + 1));
            if (!is_within(path, own.path))
                fail("--cgroup: bad sub cgroup path: {} lies outside the container's",
                     choice.substr(colon + 1));
            within("--cgroup: adding pid to cgroups", [&] { open_folder(path); });
            nested.state_->folders.all[index].path = path;
        }
    }
    return nested;
}

void Cgroup::create(const oci::Resources& resources) {
    // Until it has worked, this object names no cgroup, so that destroy() cannot reach somebody else's.
    std::unique_ptr<State> state = std::exchange(state_, std::make_unique<State>());
    Construction construction;
    std::optional<Scope> scope = state->scope;
    if (scope) {
        const auto oom_group = resources.unified.find("memory.oom.group");
        scope->oom_group = oom_group != resources.unified.end() && trim(oom_group->second) == "1";
        state->placeholder = std::make_unique<Placeholder>();
        state->systemd().start(*scope, state->placeholder->pid());
    }
    try {
        state->make_folders(construction);
        refuse_if_frozen(state->folders);
        state->limit(state->translate(resources), resources, [] {});
    } catch (const std::exception&) {
        state->placeholder.reset();
        if (scope) state->systemd().stop(*scope);
        throw;
    }
    construction.keep();
    state_ = std::move(state);
}

void Cgroup::update(const oci::Resources& resources, const std::function<void()>& then) const {
    ScopeLimits limits = state_->translate(resources);
    const Settings inverse = inverse_of(limits.settings, limits.current);
    try {
        state_->limit(std::move(limits), resources, then);
    } catch (const std::exception&) {
        for (const Setting& earlier : inverse) {
            try {
                cgroup::apply({earlier}, state_->folders);
            } catch (const std::exception& error) {
                log::debug(error.what());  // The kernel refuses some files whatever is written.
            }
        }
        throw;
    }
}

int Cgroup::birth_folder(pid_t init) {
    const std::string* folder = state_->folders.v2();
    if (folder == nullptr) return -1;
    // A login session lies outside the user's manager, and no child of it could cross over.
    if (const std::optional<Scope>& scope = state_->scope;
        scope && scope->user && !may_move_to({"", *folder})) {
        const Scope own{format("runcell-caller-{}.scope", ::getpid()), true, "user.slice"};
        state_->systemd().start(own, ::getpid());
    }
    if (std::string path = joinable_folder(*folder, init); path != state_->birth_path) {
        state_->birth_folder = open_folder(path);
        state_->birth_path = std::move(path);
    }
    return state_->birth_folder.get();
}

void Cgroup::enter() const {
    for (const Hierarchy& hierarchy : hierarchies()) {
        if (!is_v2(hierarchy)) {
            // Moving only the calling thread spares a global lock, and the RCU wait that comes with it.
            write_setting(hierarchy.path + "/tasks", "0");
            continue;
        }
        const std::string folder =
            state_->birth_folder ? state_->birth_path : joinable_folder(hierarchy.path, 0);
        const bool born_there = std::ranges::count(own_members(folder), ::getpid()) > 0;
        if (!born_there) write_setting(folder + "/cgroup.procs", "0");
    }
}

void Cgroup::settle() {
    state_->placeholder.reset();
}

bool Cgroup::frozen() const {
    return is_frozen(state_->folders);
}

void Cgroup::freeze() const {
    cgroup::freeze(state_->folders);
}

void Cgroup::thaw() const {
    cgroup::thaw(state_->folders);
}

std::vector<pid_t> Cgroup::pids() const {
    return members(state_->folders);
}

bool Cgroup::holds_only_strangers() const {
    const std::string* folder = state_->folders.v2();
    return folder != nullptr && pids().empty() &&
           read_control(*folder, "cgroup.procs").value_or("").starts_with('0');
}

void Cgroup::signal_all(int signal) const {
    signal_members(state_->folders, signal);
}

Json Cgroup::stats() const {
    return read_stats(state_->folders);
}

std::uint64_t Cgroup::oom_kills() const {
    return count_oom_kills(state_->folders);
}

void Cgroup::destroy() const {
    remove_folders(state_->folders);
    if (const std::optional<Scope>& scope = state_->scope) state_->systemd().stop(*scope);
}

}  // namespace runcell::container
