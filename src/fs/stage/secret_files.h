// Which files hold secrets, as far as a name and the contents can tell.
#pragma once

#include <string>
#include <string_view>

namespace runcell::fs {

bool is_name_of_secret(const std::string& name);  // Whatever the file holds.
bool may_be_name_of_key(const std::string& name);

inline constexpr std::size_t largest_key_file = 64 << 10;
bool holds_private_key(std::string_view contents);

}  // namespace runcell::fs
