// Flags as runc's parser takes them: one dash or two, "=" or a space, "--flag=false", no abbreviations.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace runcell::cli {

struct Flag {
    const char* name;
    const char* letter;  // Empty if it has no short form.
    const char* value;   // What help calls its value; empty for a switch.
    const char* help;

    bool is_switch() const { return *value == '\0'; }
};

inline constexpr Flag help_flag{"help", "h", "", "show this help"};

class Arguments {
public:
    enum class Order { any, flags_first };

    // Knows help_flag besides `flags`, and says of `earlier` that they belong before the command.
    Arguments(std::span<const Flag> flags, std::vector<std::string> words, Order order,
              std::span<const Flag> earlier = {});

    const std::vector<std::string>& operands() const { return operands_; }

    bool given(const std::string& name) const { return values_.contains(name); }
    bool on(const std::string& name) const { return value(name) == "true"; }
    std::vector<std::string> values(const std::string& name) const;
    std::string value(const std::string& name, const std::string& fallback = {}) const;  // The last given.
    std::string path(const std::string& name) const;  // Absolute; empty if not given.
    std::string choice(const std::string& name,
                       const std::vector<std::string>& choices) const;  // Or the first.

    template <std::integral T>
    std::optional<T> number(const std::string& name) const {
        if (!given(name)) return std::nullopt;
        const std::optional<T> parsed = parse_number<T>(value(name));
        if (!parsed) fail("invalid value for --{}: \"{}\" is not a number in range", name, value(name));
        return parsed;
    }

private:
    std::map<std::string, std::vector<std::string>> values_;
    std::vector<std::string> operands_;
};

}  // namespace runcell::cli
