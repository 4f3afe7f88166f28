// Empty stages, for a container that is being created.
#pragma once

#include "executor/executor.h"
#include "records/store.h"
#include "settings/settings.h"

namespace runcell::stage {

// Refuses what cannot be staged. Replaces each staged source by its real path.
void check_staged_mounts(oci::Spec& spec);

std::vector<executor::Stage> make_stages(const Settings& settings, const records::Run& run,
                                         const oci::Spec& spec);

// Makes `name` in `parent` hold the changes to `source`.
Fd make_store(const std::string& source, const Fd& parent, const std::string& name);

// None of the descriptors leads anywhere else.
fs::StageFolders open_for_serving(const std::string& source, bool recursive, const Fd& store);

// Those of `paths` that lie in `folder`, as paths from there.
std::vector<std::string> paths_inside(const std::string& folder, const std::vector<std::string>& paths);

// The real paths of runcell's state, cache and records, which no stage shows.
std::vector<std::string> own_folders(const Settings& settings);

}  // namespace runcell::stage
