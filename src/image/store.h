// Images, each unpacked once. They lie beside the records, since a run that is continued needs the same root.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/fd.h"

namespace runcell::image {

struct Image {
    std::string root;
    std::vector<std::string> environment;
    Fd lock;  // It keeps `prune` away.
};

class Store {
public:
    explicit Store(const std::string& records) : records_(records), path_(records + "/.images") {}

    // Returns the id of the image, which is unpacked by then. With `pull`, a registry is asked again.
    // The caller must still be the user, with that user's engines and logins.
    std::string fetch(const std::string& reference, bool pull) const;

    Image open(const std::string& id) const;

    std::size_t remove_all_but(const std::set<std::string>& ids, bool dry_run) const;  // Returns how many.

private:
    std::string known_as(const std::string& key) const;  // The id, or nothing.
    std::string unpack(const Fd& folder) const;

    std::string records_, path_;
};

}  // namespace runcell::image
