#include "stage/listing.h"

#include <algorithm>

#include "base/field.h"

namespace runcell::stage {
namespace {

using Version = std::optional<Change::Version>;

constexpr const char* kinds[] = {"added", "modified", "deleted", "mode"};

std::string_view type_of(mode_t mode) {
    return S_ISREG(mode) ? "file" : S_ISDIR(mode) ? "folder" : S_ISLNK(mode) ? "symlink" : "special";
}

Json to_json(const Version& version) {
    if (!version) return {};
    Json object = Json::object(
        {{"type", type_of(version->mode)}, {"mode", format("{:04o}", version->mode & ALLPERMS)}});
    if (S_ISREG(version->mode)) object["size"] = version->size;
    if (S_ISLNK(version->mode)) object["target"] = plain_json(version->target);
    return object;
}

}  // namespace

std::string printable_but(std::string_view text, std::string_view kept) {
    std::string shown;
    for (std::size_t end = 0; !text.empty(); text.remove_prefix(std::min(end + 1, text.size()))) {
        end = std::min(text.find_first_of(kept), text.size());
        shown.append(printable(text.substr(0, end))).append(text.substr(end, 1));
    }
    return shown;
}

Json plain_json(std::string_view text) {
    std::string escaped_by_json;
    for (char control = 1; control < ' '; ++control) escaped_by_json += control;
    return printable_but(text, escaped_by_json);
}

std::string line_for(const Change& change) {
    const auto &before = change.before, &after = change.after;
    std::string line =
        format("{:<9} {}{}", change.kind(), printable(change.name), change.is_folder() ? "/" : "");
    if (after && S_ISLNK(after->mode)) line += " -> " + printable(after->target);
    if (after && change.removes()) {
        line += format(" (was a {})", type_of(before->mode));
    } else if (before && after && before->mode != after->mode) {
        line += format(" ({:o} to {:o})", before->mode & ALLPERMS, after->mode & ALLPERMS);
    }
    return line + (change.conflicts ? " (conflict)\n" : change.merged ? " (merged with your edit)\n" : "\n");
}

std::string first_of(std::vector<std::string> names) {
    constexpr std::size_t most_named = 20;
    const std::size_t count = names.size();
    names.resize(std::min(count, most_named));
    return join(names, ", ") + (count > most_named ? format(" and {} more", count - most_named) : "");
}

Json changes_as_json(const std::vector<Change>& changes) {
    Json list = Json::array();
    for (const Change& change : changes) {
        list.push_back(Json::object({{"path", plain_json(change.name)},
                                     {"change", change.kind()},
                                     {"before", to_json(change.before)},
                                     {"after", to_json(change.after)},
                                     {"conflict", change.conflicts},
                                     {"merged", change.merged != nullptr}}));
    }
    return list;
}

Json count_changes(const std::vector<Change>& changes) {
    Json counts;
    for (const char* kind : kinds) counts[kind] = std::ranges::count(changes, kind, &Change::kind);
    return counts;
}

std::string summarize(const Json& counts) {
    if (counts.type() != Json::Type::object) return "the changes are unknown";
    std::vector<std::string> parts;
    for (const std::string_view kind : kinds) {
        const auto count = Field(counts)[kind].as<std::size_t>();
        if (count > 0) parts.push_back(format("{} {}", count, kind == "mode" ? "with a new mode" : kind));
    }
    return parts.empty() ? "no files changed" : join(parts, ", ");
}

}  // namespace runcell::stage
