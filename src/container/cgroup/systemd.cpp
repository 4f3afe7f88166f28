#include "container/cgroup/systemd.h"

#include "base/error.h"
#include "container/cgroup/manager_bus.h"
#include "container/cgroup/scope.h"
#include "container/cgroup/unit_properties.h"

namespace runcell::cgroup {
namespace {

constexpr std::string_view unit_exists = "org.freedesktop.systemd1.UnitExists";
constexpr std::string_view no_such_unit = "org.freedesktop.systemd1.NoSuchUnit";

void drop_unsupported(std::vector<Property>& properties, ManagerBus& bus) {
    std::erase_if(properties, [&](const Property& property) {
        return property.since_version > 0 && property.since_version > bus.version();
    });
}

void start_unit(ManagerBus& bus, const Scope& scope, pid_t first_member) {
    std::vector<Property> properties{{"Description", std::string("runcell container")},
                                     {"Slice", scope.slice},
                                     {"PIDs", ProcessId{first_member}},
                                     {"Delegate", true},
                                     {"DefaultDependencies", false},
                                     {"MemoryAccounting", true},
                                     {"CPUAccounting", true},
                                     {"IOAccounting", true},
                                     {"TasksAccounting", true}};
    if (scope.oom_group) properties.push_back({"OOMPolicy", std::string("kill"), 253});
    drop_unsupported(properties, bus);
    bus.start_transient_unit(scope.unit, properties);
}

// False if systemd answers with this error.
bool unless(std::string_view error_name, std::invocable auto call) try {
    call();
    return true;
} catch (const BusError& error) {
    if (error.name() != error_name) throw;
    return false;
}

class Systemd final : public ScopeDriver {
public:
    std::string manager_cgroup(bool user) const override { return ManagerBus(user).property("ControlGroup"); }

    void start(const Scope& scope, pid_t first_member) const override {
        ManagerBus bus(scope.user);
        if (unless(unit_exists, [&] { start_unit(bus, scope, first_member); })) return;
        // A unit that failed keeps its name until it is reset.
        unless(no_such_unit, [&] { bus.reset_failed_unit(scope.unit); });
        start_unit(bus, scope, first_member);
    }

    void set_limits(const Scope& scope, const ScopeLimits& limits) const override {
        std::vector<Property> properties = unit_properties(limits);
        if (properties.empty()) return;
        ManagerBus bus(scope.user);
        drop_unsupported(properties, bus);
        bus.set_unit_properties(scope.unit, properties);
    }

    void stop(const Scope& scope) const override {
        ManagerBus bus(scope.user);
        unless(no_such_unit, [&] {
            bus.stop_unit(scope.unit);
            bus.reset_failed_unit(scope.unit);
        });
    }
};

}  // namespace

const ScopeDriver* systemd_driver() {
    static const Systemd driver;
    return &driver;
}

}  // namespace runcell::cgroup
