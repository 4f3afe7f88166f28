#include "oci/state.h"

#include "oci/spec.h"

namespace runcell::oci {

std::string_view name_of(Status status) {
    constexpr std::string_view names[] = {"creating", "created", "running", "paused", "stopped"};
    return names[static_cast<int>(status)];
}

Json State::to_json() const {
    Json state = Json::object({{"ociVersion", spec_version},
                               {"id", id},
                               {"pid", pid},
                               {"status", name_of(status)},
                               {"bundle", bundle}});
    for (const auto& [key, value] : annotations) state["annotations"].add(key, value);
    return state;
}

}  // namespace runcell::oci
