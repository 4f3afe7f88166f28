#include "base/glob.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/path.h"
#include "base/text.h"

namespace runcell {
namespace {

constexpr std::string_view any_depth = "**";

bool matches(const std::string& step, const std::string& name) {
    return ::fnmatch(step.c_str(), name.c_str(), 0) == 0;
}

// fnmatch would take these for plain characters, and so match nothing that was meant.
void check_step(std::string_view step) {
    for (std::size_t at = 0; at < step.size(); ++at) {
        if (step[at] == '\\') {
            if (++at == step.size()) fail("it ends in a backslash");
        } else if (step[at] == '[') {
            at = step.find(']', at + 2);
            if (at == std::string::npos) fail("a [ is not closed");
        }
    }
}

std::string escaped(std::string_view name) {
    std::string text;
    for (const char letter : name) {
        if (std::string_view("*?[\\").find(letter) != std::string::npos) text += '\\';
        text += letter;
    }
    return text;
}

}  // namespace

Glob Glob::parse(const std::string& text, const std::string& base) {
    return within(format("\"{}\"", text), [&] {
        const std::vector<std::string> given = split(text, '/');
        if (given.empty()) fail("it names nothing");
        if (text.starts_with('!')) fail("a pattern cannot be negated: write \\! for that character");
        if (const auto comma = text.find(',', text.find('{')); text.find('}', comma) != std::string::npos)
            fail("braces give no alternatives: give each pattern by itself");
        const bool is_name =
            given.size() == 1 && !text.starts_with('/') && given[0] != "." && given[0] != "..";
        Glob glob;
        glob.steps_ = is_name ? std::vector{std::string(any_depth)} : split(escaped(base), '/');
        for (const std::string& step : given) {
            check_step(step);
            if (step == ".." && glob.steps_.empty()) fail("it leads out of the folder");
            if (step == "..") glob.steps_.pop_back();
            if (step != "." && step != "..") glob.steps_.push_back(step);
        }
        if (glob.steps_.empty() || glob.steps_.back() == any_depth) glob.steps_.emplace_back("*");
        return glob;
    });
}

Glob Glob::parse_in(const std::string& top, const std::string& text, const std::string& here) {
    if (is_within(text, top)) return parse(text.substr(top.size()) + (text == top ? "/*" : ""));
    return parse(text, is_within(here, top) ? here.substr(top.size()) : "/");
}

std::string Glob::text() const {
    return '/' + join(steps_, "/");
}

bool Glob::is_anchored() const {
    return steps_.front() != any_depth;
}

bool Glob::covers(std::string_view path) const {
    std::vector<bool> reached(steps_.size() + 1);
    reached[0] = true;
    for (const std::string& name : split(path, '/')) {
        std::vector<bool> next(reached.size());
        for (std::size_t at = 0; at < steps_.size(); ++at) {
            if (!reached[at]) continue;
            if (steps_[at] == any_depth) {
                next[at] = reached[at + 1] = true;
            } else if (matches(steps_[at], name)) {
                next[at + 1] = true;
            }
        }
        if (next.back()) return true;
        reached = std::move(next);
    }
    return false;
}

bool Glob::leads_through(std::string_view folder) const {
    const std::vector<std::string> names = split(folder, '/');
    return names.size() < steps_.size() && is_anchored() &&
           std::equal(names.begin(), names.end(), steps_.begin(),
                      [](const std::string& name, const std::string& step) { return matches(step, name); });
}

bool any_covers(const std::vector<Glob>& globs, std::string_view path) {
    return std::ranges::any_of(globs, [&](const Glob& glob) { return glob.covers(path); });
}

}  // namespace runcell
