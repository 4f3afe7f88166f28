// Patterns for paths, spelt as in a .gitignore.
#pragma once

#include <string>
#include <vector>

#include "base/archive.h"

namespace runcell {

class Glob {
public:
    // One with no inner slash matches a name at any depth. Any other starts at the folder `base`.
    static Glob parse(const std::string& text, const std::string& base = "/");
    // For paths in the folder `top`, by someone who stands in `here`. The text may be an absolute path in
    // `top`.
    static Glob parse_in(const std::string& top, const std::string& text, const std::string& here);

    std::string text() const;  // It gives the same glob from the base "/".
    bool is_anchored() const;

    bool covers(std::string_view path) const;           // It matches the path, or a folder above it.
    bool leads_through(std::string_view folder) const;  // It spells out a way to something below.

    void persist(Archive& archive) { archive(steps_); }
    bool operator==(const Glob&) const = default;

private:
    std::vector<std::string> steps_;
};

bool any_covers(const std::vector<Glob>& globs, std::string_view path);

}  // namespace runcell
