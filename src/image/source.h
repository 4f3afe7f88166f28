// Where an image comes from: an archive or folder, a local engine, or a registry.
#pragma once

#include <functional>
#include <string>

namespace runcell::image {

struct Source {
    std::string key;  // While this is the same, so is the image.

    // Copies it, with its progress shown, into an OCI layout at this path, under the tag "image".
    std::function<void(const std::string& layout)> copy_to;
};

void check_reference(const std::string& reference);

// A plain name means Docker's image, or else Podman's, or else the registry's. `is_pulled` says of a key
// whether that has been fetched, in which case no engine is asked.
Source find_source(const std::string& reference,
                   const std::function<bool(const std::string& key)>& is_pulled);

}  // namespace runcell::image
