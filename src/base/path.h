// Paths as text. Nothing here touches a file.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace runcell {

std::string clean_path(std::string_view path);  // No ".", inner "..", or doubled or trailing slash.
std::string join_path(std::string_view folder, std::string_view rest);  // Clean; `rest` may start with "/".
std::string parent_path(std::string_view path);
std::string file_name(std::string_view path);

std::string relative_path(std::string_view path, std::string folder);  // Both are clean and absolute.

// Whether one clean path is `folder` or lies below it.
bool is_within(std::string_view path, std::string_view folder);
bool is_within_any(std::string_view path, const std::vector<std::string>& folders);

}  // namespace runcell
