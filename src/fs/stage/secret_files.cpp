#include "fs/stage/secret_files.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/text.h"

namespace runcell::fs {
namespace {

bool matches_any(const std::string& name, std::initializer_list<const char*> patterns) {
    return std::ranges::any_of(
        patterns, [&](const char* pattern) { return ::fnmatch(pattern, name.c_str(), FNM_CASEFOLD) == 0; });
}

}  // namespace

// With the backups and swap files that editors leave.
bool is_name_of_secret(const std::string& name) {
    return matches_any(name, {"*.env", ".env[-._~]*", ".envrc*", "#.env*#", "id_[dr]sa", "id_ecdsa",
                              "id_ed25519", "id_*_sk", "*.key", "*.p12", "*.pfx", "*.jks"}) &&
           !matches_any(name, {"*example*", "*sample*", "*template*", "*.dist"});
}

bool may_be_name_of_key(const std::string& name) {
    return name.find('.', 1) == std::string::npos ||
           matches_any(name, {"*.pem", "*.ppk", "*.p8", "*.asc", "*.bak", "*.old", "*key*", "*secret*",
                              "*priv*", "*credential*", "*service?account*"});
}

// At the start of a line, so that a program which parses keys is not taken for one.
bool holds_private_key(std::string_view contents) {
    if (contents.starts_with("\xef\xbb\xbf")) contents.remove_prefix(3);
    return std::ranges::any_of(split(contents, '\n'), [](const std::string& whole) {
        const std::string_view line = trim(whole);
        const bool opens_armour = line.starts_with("-----BEGIN ") ||
                                  line.find(R"("private_key": "-----BEGIN )") != std::string::npos;
        return (opens_armour && line.find("PRIVATE KEY") != std::string::npos) ||
               line.starts_with("PuTTY-User-Key-File-") || line.starts_with("AGE-SECRET-KEY-1");
    });
}

}  // namespace runcell::fs
