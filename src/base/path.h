// Paths as text. Nothing here touches a file.
#pragma once

#include <string>
#include <string_view>

namespace runcell {

std::string clean_path(std::string_view path);  // No ".", inner "..", or doubled or trailing slash.
std::string join_path(std::string_view folder, std::string_view rest);  // Clean; `rest` may start with "/".
std::string parent_path(std::string_view path);
std::string file_name(std::string_view path);

// Whether one clean path is `folder` or lies below it.
bool is_within(std::string_view path, std::string_view folder);

}  // namespace runcell
