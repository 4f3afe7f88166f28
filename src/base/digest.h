#pragma once

#include <string>

namespace runcell {

std::string sha256(std::string_view bytes);

// Text that is different once a file has other contents: no program can set its time of change.
std::string stamp_of(const std::string& path);

// It is remembered in the folder `cache`, if that can be used.
std::string sha256_of_file(const std::string& path, const std::string& cache);

}  // namespace runcell
