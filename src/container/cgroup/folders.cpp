#include "container/cgroup/folders.h"

#include <dirent.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/file.h"
#include "base/path.h"

namespace runcell::cgroup {

bool is_v2(const Hierarchy& hierarchy) {
    return hierarchy.name.empty() || hierarchy.name == "unified";
}

bool has_v1_controller(const Hierarchy& hierarchy, std::string_view controller) {
    return std::ranges::count(split(hierarchy.name, ','), controller) > 0;
}

std::string root_of(const Hierarchy& hierarchy) {
    return join_path(mount_root, hierarchy.name);
}

const std::string* Folders::v1(std::string_view controller) const {
    for (const Hierarchy& hierarchy : all) {
        if (has_v1_controller(hierarchy, controller)) return &hierarchy.path;
    }
    return nullptr;
}

const std::string* Folders::v2() const {
    const auto found = std::ranges::find_if(all, is_v2);
    return found != all.end() ? &found->path : nullptr;
}

const std::string* Folders::holding(std::string_view file) const {
    return pure_v2() ? v2() : v1(file.substr(0, file.find('.')));
}

std::optional<std::string> Folders::read(std::string_view file) const {
    const std::string* folder = holding(file);
    return folder != nullptr ? read_control(*folder, file) : std::nullopt;
}

std::optional<std::uint64_t> Folders::read_number(std::string_view file) const {
    return parse_limit(read(file).value_or(""));
}

std::optional<std::string> read_control(const std::string& folder, std::string_view file) try {
    const Fd opened = open_if_exists(format("{}/{}", folder, file), O_RDONLY);
    if (!opened) return std::nullopt;
    return std::string(trim(read_to_end(opened.get())));
} catch (const SystemError& error) {
    if (error.code() == ENODEV || error.code() == EOPNOTSUPP) return std::nullopt;
    throw SystemError(error.code(), "read", join_path(folder, file));
}

std::optional<std::uint64_t> parse_limit(std::string_view text) {
    return text == "max" || text == "-1" ? UINT64_MAX : parse_number<std::uint64_t>(text);
}

std::uint64_t keyed_number(std::string_view text, std::string_view key) {
    for (const std::string& line : split(text, '\n')) {
        const std::vector<std::string> words = split(line, ' ');
        if (words.size() == 2 && words[0] == key) return parse_limit(words[1]).value_or(0);
    }
    return 0;
}

std::vector<std::string> subtree(const std::string& folder) {
    std::vector<std::string> found;
    for (std::vector pending{folder}; !pending.empty();) {
        std::string path = std::move(pending.back());
        pending.pop_back();
        const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir(path.c_str()), ::closedir);
        if (!stream && errno == ENOENT) continue;
        if (!stream) throw SystemError(errno, "list", path);
        while (const dirent* entry = ::readdir(stream.get())) {
            const std::string_view name = entry->d_name;
            if (entry->d_type == DT_DIR && name != "." && name != "..")
                pending.push_back(join_path(path, name));
        }
        found.push_back(std::move(path));
    }
    return found;
}

}  // namespace runcell::cgroup
