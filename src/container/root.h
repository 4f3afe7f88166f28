#pragma once

#include <sys/types.h>

#include <string>

#include "base/fd.h"

namespace runcell::container {

// What never changes about a file, and so can be had without asking its file server.
struct FileIdentity {
    dev_t device = 0;
    bool is_folder = false;
};

FileIdentity identity_of(const Fd& file);

// A folder treated as "/". No link, "..", or rename made meanwhile leads a lookup out of it.
class Root {
public:
    explicit Root(Fd folder) : folder_(std::move(folder)), device_(identity_of(folder_).device) {}

    const Fd& folder() const { return folder_; }
    dev_t device() const { return device_; }

    // Results are O_PATH descriptors.
    Fd open(const std::string& path) const;
    Fd find(const std::string& path) const;                    // Empty if it does not exist.
    Fd find_without_following(const std::string& path) const;  // A link at the end is itself the result.

    // These make what is missing, the target of a dangling link included.
    Fd make_folder(const std::string& path) const { return make(path, true, 0); }
    Fd make_file(const std::string& path) const { return make(path, false, 0); }

private:
    Fd look_up(const std::string& path, unsigned flags) const;
    Fd make(const std::string& path, bool folder, int links_followed) const;

    Fd folder_;
    dev_t device_;
};

}  // namespace runcell::container
