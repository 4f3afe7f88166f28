#include "stage/completing.h"

#include "base/field.h"
#include "base/file.h"
#include "stage/listing.h"

namespace runcell::stage {
namespace {

void add_store(std::vector<std::string>& paths, const std::string& store,
               const std::vector<std::string>& upper) {
    paths.insert(paths.end(), {store, join_path(store, "journal")});
    for (const std::string& path : upper) paths.push_back(join_path(store + "/upper", path));
}

// These two say whether there was anything.
bool sync_stages(const records::Run& run, const std::vector<Stage>& stages) {
    if (std::ranges::all_of(stages, is_as_made)) return false;
    std::vector<std::string> paths = {"/"};
    for (std::size_t index = 0; index < stages.size(); ++index)
        add_store(paths, format("/{}", index), stages[index].upper.all_paths());
    fs::Tree(run.stage_folder()).sync(paths);
    return true;
}

// Empty folders alone are taken for mount points.
bool sync_root(const records::Run& run) {
    Fd store = run.root_folder();
    if (!store || !exists("journal", store.get())) return false;
    const fs::Tree upper(open_file("upper", O_PATH | O_DIRECTORY, 0, store.get()));
    const fs::StageJournal journal(open_file("journal", O_RDONLY, 0, store.get()));
    const std::vector<std::string> written = upper.all_paths();
    const auto is_work = [&](const std::string& path) {
        const auto found = path == hosts_file || path == resolver_file ? std::nullopt : upper.find(path);
        return found && !S_ISDIR(found->status.stx_mode);
    };
    const auto is_deletion = [](const auto& entry) { return entry.second.hidden; };
    if (std::ranges::none_of(written, is_work) && std::ranges::none_of(journal.all(), is_deletion))
        return false;
    std::vector<std::string> paths;
    add_store(paths, "/", written);
    fs::Tree(std::move(store)).sync(paths);
    return true;
}

Json concealed_in(const std::vector<Stage>& stages) {
    constexpr std::size_t limit = 256;
    Json names = Json::array();
    for (const Stage& stage : stages) {
        for (const std::string& path : stage.journal.concealed()) {
            if (names.items().size() < limit) names.push_back(plain_json(stage.name_of(path)));
        }
    }
    return names;
}

}  // namespace

void complete_with_changes(Json& record, const records::Run& run) {
    constexpr std::size_t listed_change_limit = 2000;
    bool has_work = false;
    try {
        const std::vector<Stage> stages = open_stages(run);
        has_work = sync_stages(run, stages);
        has_work = sync_root(run) || has_work;
        record["stagesSynced"] = Field(record)["fromSynced"].or_else(true);
        std::vector<Change> changes = changes_in(stages);
        Json described = count_changes(changes);
        changes.resize(std::min(changes.size(), listed_change_limit));
        described["files"] = changes_as_json(changes);
        record["changes"] = std::move(described);
        record["hidden"] = concealed_in(stages);
    } catch (const std::runtime_error&) {
        // They stay unknown, and `stage list` says why.
    }
    run.complete(record);
    if (has_work) run.sync_completed();
}

}  // namespace runcell::stage
