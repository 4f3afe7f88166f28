#include "cli/arguments.h"

#include <getopt.h>

#include <algorithm>

#include "base/file.h"

namespace runcell::cli {
namespace {

std::string switch_value(const Flag& flag, const char* text) {
    if (text == nullptr) return "true";
    for (const char* spelling : {"1", "t", "true"}) {
        if (equal_ignoring_case(text, spelling)) return "true";
    }
    for (const char* spelling : {"0", "f", "false"}) {
        if (equal_ignoring_case(text, spelling)) return "false";
    }
    fail("invalid value for --{}: expected true or false", flag.name);
}

std::string_view name_in(std::string_view word) {
    word.remove_prefix(word.starts_with("--") ? 2 : 1);
    return word.substr(0, word.find('='));
}

}  // namespace

Arguments::Arguments(std::span<const Flag> flags, std::vector<std::string> words, Order order,
                     std::span<const Flag> earlier) {
    std::vector<option> options;
    std::vector<const Flag*> owners;
    const auto offer = [&](const Flag& flag) {
        for (const char* name : {flag.name, flag.letter}) {
            if (*name == '\0') continue;
            options.push_back({name, flag.is_switch() ? optional_argument : required_argument});
            owners.push_back(&flag);
        }
    };
    std::ranges::for_each(flags, offer);
    offer(help_flag);
    options.emplace_back();

    std::vector<char*> argv(1);
    for (std::string& word : words) argv.push_back(word.data());
    const auto argc = static_cast<int>(argv.size());
    const char* mode = order == Order::any ? "-:" : "+:";
    optind = 0;  // Starts afresh.
    for (int at = 1, index = 0, found = 0;
         (found = ::getopt_long_only(argc, argv.data(), mode, options.data(), &index)) != -1; at = optind) {
        const std::string_view word = argv[at];
        if (found == 1) {
            operands_.emplace_back(word);
            continue;
        }
        if (found == ':') fail("flag needs an argument: {}", word);
        if (found != 0 || name_in(word) != options[index].name) {
            const bool misplaced = std::ranges::count(earlier, name_in(word), &Flag::name) > 0;
            fail("flag provided but not defined: {}; {}", word,
                 misplaced ? "it is a global flag, and goes before the command" : "see --help");
        }
        const Flag& flag = *owners[index];
        values_[flag.name].push_back(flag.is_switch() ? switch_value(flag, optarg) : optarg);
    }
    operands_.insert(operands_.end(), argv.begin() + optind, argv.end());
}

std::vector<std::string> Arguments::values(const std::string& name) const {
    return given(name) ? values_.at(name) : std::vector<std::string>{};
}

std::string Arguments::value(const std::string& name, const std::string& fallback) const {
    return given(name) ? values_.at(name).back() : fallback;
}

std::string Arguments::path(const std::string& name) const {
    return value(name).empty() ? "" : absolute_path(value(name));
}

std::string Arguments::choice(const std::string& name, const std::vector<std::string>& choices) const {
    std::string chosen = value(name, choices.front());
    if (std::ranges::count(choices, chosen) == 0) {
        fail("invalid value for --{}: \"{}\" is not one of {}", name, chosen, join(choices, ", "));
    }
    return chosen;
}

}  // namespace runcell::cli
