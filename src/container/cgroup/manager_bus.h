// A connection to a systemd manager, through sd-bus.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

struct sd_bus;

namespace runcell::cgroup {

struct ProcessId {
    pid_t value = 0;
    bool operator==(const ProcessId&) const = default;
};
using BitMask = std::vector<std::uint8_t>;
using StringPairs = std::vector<std::pair<std::string, std::string>>;

struct Property {
    using Value = std::variant<bool, std::uint64_t, std::string, ProcessId, BitMask, StringPairs>;

    std::string name;
    Value value;
    unsigned since_version = 0;  // Set if it is newer than systemd 244.
};

class BusError : public std::runtime_error {
public:
    BusError(std::string name, const std::string& message)
        : std::runtime_error(message), name_(std::move(name)) {}
    const std::string& name() const { return name_; }

private:
    std::string name_;
};

class ManagerBus {
public:
    explicit ManagerBus(bool user);

    std::string property(const char* name);
    unsigned version();

    // These two wait for their job to end.
    void start_transient_unit(const std::string& unit, const std::vector<Property>& properties);
    void stop_unit(const std::string& unit);

    void set_unit_properties(const std::string& unit, const std::vector<Property>& properties);
    void reset_failed_unit(const std::string& unit);

private:
    std::unique_ptr<sd_bus, sd_bus* (*)(sd_bus*)> bus_;
};

}  // namespace runcell::cgroup
