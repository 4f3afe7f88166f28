#include "base/path.h"

#include <algorithm>

#include "base/text.h"

// Not std::filesystem: linking it brings in the locale machinery, which every start would pay for.
namespace runcell {

std::string clean_path(std::string_view path) {
    const bool absolute = path.starts_with('/');
    if (absolute && !path.ends_with('/') && path.find("/.") == std::string_view::npos &&
        path.find("//") == std::string_view::npos)
        return std::string(path);
    std::vector<std::string> kept;
    for (std::string& part : split(path, '/')) {
        if (part == ".") continue;
        if (part == ".." && !kept.empty() && kept.back() != "..") {
            kept.pop_back();
        } else if (part != ".." || !absolute) {
            kept.push_back(std::move(part));
        }
    }
    if (absolute) return '/' + join(kept, "/");
    return kept.empty() ? "." : join(kept, "/");
}

std::string join_path(std::string_view folder, std::string_view rest) {
    return clean_path(std::string(folder).append("/").append(rest));
}

std::string parent_path(std::string_view path) {
    const std::string clean = clean_path(path);
    const std::size_t slash = clean.rfind('/');
    if (slash == std::string::npos) return ".";
    return slash == 0 ? "/" : clean.substr(0, slash);
}

std::string file_name(std::string_view path) {
    const std::string clean = clean_path(path);
    return clean.substr(clean.rfind('/') + 1);
}

bool is_within(std::string_view path, std::string_view folder) {
    if (!path.starts_with(folder)) return false;
    return path.size() == folder.size() || folder == "/" || path[folder.size()] == '/';
}

bool is_within_any(std::string_view path, const std::vector<std::string>& folders) {
    return std::ranges::any_of(folders, [&](const std::string& folder) { return is_within(path, folder); });
}

std::string relative_path(std::string_view path, std::string folder) {
    std::string way = "./";
    for (; !is_within(path, folder); folder = parent_path(folder)) way += "../";
    return clean_path(way.append(path.substr(folder.size())));
}

}  // namespace runcell
