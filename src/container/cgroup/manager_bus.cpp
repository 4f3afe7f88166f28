#include "container/cgroup/manager_bus.h"

#include <systemd/sd-bus.h>

#include <chrono>
#include <map>

#include "base/error.h"
#include "base/file.h"
#include "base/shared_library.h"
#include "base/text.h"

namespace runcell::cgroup {
namespace {

constexpr char service[] = "org.freedesktop.systemd1";
constexpr char object[] = "/org/freedesktop/systemd1";
constexpr char interface[] = "org.freedesktop.systemd1.Manager";
constexpr std::chrono::seconds patience(30);

const SharedLibrary& libsystemd() {
    static const SharedLibrary library("libsystemd.so.0", "systemd cgroups need");
    return library;
}

#define SD(function) FUNCTION_OF(libsystemd(), function)

int check_bus(int result, std::string_view action) {
    if (result < 0) throw SystemError(-result, action);
    return result;
}

class Message {
public:
    explicit Message(sd_bus_message* message) : message_(message, SD(sd_bus_message_unref)) {}

    Message(sd_bus* bus, const char* method, const char* of = interface) : Message(nullptr) {
        sd_bus_message* made = nullptr;
        check_bus(SD(sd_bus_message_new_method_call)(bus, &made, service, object, of, method),
                  "call systemd");
        message_.reset(made);
    }

    template <class... Values>
    void append(const char* types, Values... values) {
        built(SD(sd_bus_message_append)(message_.get(), types, values...));
    }

    void append(const std::vector<Property>& properties) {
        nest('a', "(sv)", [&] {
            for (const Property& property : properties) {
                nest('r', "sv", [&] {
                    append("s", property.name.c_str());
                    std::visit([&](const auto& value) { append_variant(value); }, property.value);
                });
            }
        });
    }

    // `goal` words the error.
    Message call(sd_bus* bus, std::string_view goal) const {
        sd_bus_error error{};
        const std::unique_ptr<sd_bus_error, void (*)(sd_bus_error*)> cleanup(&error, SD(sd_bus_error_free));
        sd_bus_message* reply = nullptr;
        const int result =
            SD(sd_bus_call)(bus, message_.get(), std::chrono::microseconds(patience).count(), &error, &reply);
        if (error.name != nullptr) {
            throw BusError(error.name,
                           format("{}: {}", goal, error.message != nullptr ? error.message : error.name));
        }
        check_bus(result, goal);
        return Message(reply);
    }

    template <class... Contents>
    std::string read_string(const char* type, Contents... contents) const {
        const char* text = "";
        check_bus(SD(sd_bus_message_read)(message_.get(), type, contents..., &text), "read systemd's reply");
        return text;
    }

private:
    static void built(int result) { check_bus(result, "build a message for systemd"); }

    void nest(char kind, const char* contents, std::invocable auto fill) {
        built(SD(sd_bus_message_open_container)(message_.get(), kind, contents));
        fill();
        built(SD(sd_bus_message_close_container)(message_.get()));
    }

    void append_variant(bool value) { append("v", "b", static_cast<int>(value)); }
    void append_variant(std::uint64_t value) { append("v", "t", value); }
    void append_variant(const std::string& value) { append("v", "s", value.c_str()); }
    void append_variant(ProcessId pid) { append("v", "au", 1, pid.value); }
    void append_variant(const BitMask& mask) {
        nest('v', "ay",
             [&] { built(SD(sd_bus_message_append_array)(message_.get(), 'y', mask.data(), mask.size())); });
    }
    void append_variant(const StringPairs& pairs) {
        nest('v', "a(ss)", [&] {
            nest('a', "(ss)", [&] {
                for (const auto& pair : pairs) append("(ss)", pair.first.c_str(), pair.second.c_str());
            });
        });
    }

    std::unique_ptr<sd_bus_message, sd_bus_message* (*)(sd_bus_message*)> message_;
};

using JobResults = std::map<std::string, std::string>;

int on_job_removed(sd_bus_message* signal, void* results, sd_bus_error* /*error*/) {
    std::uint32_t id = 0;
    const char *job = nullptr, *unit = nullptr, *result = nullptr;
    if (SD(sd_bus_message_read)(signal, "uoss", &id, &job, &unit, &result) > 0) {
        static_cast<JobResults*>(results)->emplace(job, result);
    }
    return 0;
}

// Makes a call that queues a job, and waits until the job is done.
void run_job(sd_bus* bus, const Message& request, const std::string& goal) {
    JobResults results;
    sd_bus_slot* slot = nullptr;
    check_bus(SD(sd_bus_match_signal_async)(bus, &slot, nullptr, object, interface, "JobRemoved",
                                            on_job_removed, nullptr, &results),
              goal);
    const std::unique_ptr<sd_bus_slot, sd_bus_slot* (*)(sd_bus_slot*)> watch(slot, SD(sd_bus_slot_unref));
    const std::string job = request.call(bus, goal).read_string("o");
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (!results.contains(job)) {
        if (check_bus(SD(sd_bus_process)(bus, nullptr), goal) > 0) continue;
        const auto left =
            std::chrono::ceil<std::chrono::microseconds>(deadline - std::chrono::steady_clock::now());
        if (left.count() <= 0) throw SystemError(ETIMEDOUT, goal);
        if (const int result = SD(sd_bus_wait)(bus, left.count()); result != -EINTR) check_bus(result, goal);
    }
    if (results[job] != "done") fail("{}: systemd's job ended as \"{}\"", goal, results[job]);
}

}  // namespace

ManagerBus::ManagerBus(bool user) : bus_(nullptr, nullptr) {
    if (!exists("/run/systemd/system")) fail("systemd cgroups were asked for, but systemd is not running");
    sd_bus* bus = nullptr;
    if (user) {
        check_bus(SD(sd_bus_open_user)(&bus),
                  "connect to the user's D-Bus (is XDG_RUNTIME_DIR set, and dbus-user-session installed?)");
    } else {
        check_bus(SD(sd_bus_open_system)(&bus), "connect to the system's D-Bus");
    }
    bus_ = {bus, SD(sd_bus_flush_close_unref)};
}

std::string ManagerBus::property(const char* name) {
    Message request(bus_.get(), "Get", "org.freedesktop.DBus.Properties");
    request.append("ss", interface, name);
    return request.call(bus_.get(), format("ask systemd for its {}", name)).read_string("v", "s");
}

unsigned ManagerBus::version() {
    // "252.39-1~deb12u1" or "v245.4"
    const std::string text = property("Version");
    const std::string_view from_digits = std::string_view(text).substr(text.starts_with('v') ? 1 : 0);
    return parse_number<unsigned>(from_digits.substr(0, from_digits.find_first_not_of("0123456789")))
        .value_or(0);
}

void ManagerBus::start_transient_unit(const std::string& unit, const std::vector<Property>& properties) {
    Message request(bus_.get(), "StartTransientUnit");
    request.append("ss", unit.c_str(), "replace");
    request.append(properties);
    request.append("a(sa(sv))", 0);
    run_job(bus_.get(), request, "start " + unit);
}

void ManagerBus::stop_unit(const std::string& unit) {
    Message request(bus_.get(), "StopUnit");
    request.append("ss", unit.c_str(), "replace");
    run_job(bus_.get(), request, "stop " + unit);
}

void ManagerBus::set_unit_properties(const std::string& unit, const std::vector<Property>& properties) {
    constexpr int until_reboot = 1;
    Message request(bus_.get(), "SetUnitProperties");
    request.append("sb", unit.c_str(), until_reboot);
    request.append(properties);
    request.call(bus_.get(), "set the limits of " + unit);
}

void ManagerBus::reset_failed_unit(const std::string& unit) {
    Message request(bus_.get(), "ResetFailedUnit");
    request.append("s", unit.c_str());
    request.call(bus_.get(), "reset " + unit);
}

}  // namespace runcell::cgroup
