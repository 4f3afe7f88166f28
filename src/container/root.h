#pragma once

#include <string>

#include "base/fd.h"

namespace runcell::container {

// A folder treated as "/". No link, "..", or rename made meanwhile leads a lookup out of it.
class Root {
public:
    explicit Root(Fd folder) : folder_(std::move(folder)) {}

    const Fd& folder() const { return folder_; }

    // Results are O_PATH descriptors.
    Fd open(const std::string& path) const;
    Fd find(const std::string& path) const;  // Empty if it does not exist.

    // These make what is missing, the target of a dangling link included.
    Fd make_folder(const std::string& path) const { return make(path, true, 0); }
    Fd make_file(const std::string& path) const { return make(path, false, 0); }

private:
    Fd make(const std::string& path, bool folder, int links_followed) const;

    Fd folder_;
};

}  // namespace runcell::container
