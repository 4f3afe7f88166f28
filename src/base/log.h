// The process's log, in the formats that engines read from runc. Messages are escaped to one line.
#pragma once

#include <string>
#include <string_view>

#include "base/fd.h"

namespace runcell::log {

enum class Format { text, json };

struct Settings {
    std::string path;  // Empty for standard error alone.
    Format format = Format::text;
    bool debug = false;
};

void configure(const Settings& settings);

// For a process whose standard error is, or is about to be, the container's.
void leave_standard_error();

void forget_file();  // For a child that is about to close it.

int descriptor();  // The log file's, or -1; for a child that closes the rest.

bool takes_info();

// Errors go to the file and to standard error, since engines differ in which they read.
void error(std::string_view message) noexcept;
void warning(std::string_view message) noexcept;
void info(std::string_view message) noexcept;  // To the file; to standard error only under --debug.
void debug(std::string_view message) noexcept;

}  // namespace runcell::log
