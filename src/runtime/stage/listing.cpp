#include "runtime/stage/listing.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/field.h"
#include "base/file.h"
#include "base/process.h"

namespace runcell::runtime {
namespace {

using Version = std::optional<Change::Version>;

constexpr const char* kinds[] = {"added", "modified", "deleted", "mode"};
constexpr std::uint64_t largest_compared = 16 << 20;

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

// Escapes all that a terminal might obey, but for the characters that are `kept`.
std::string printable_but(std::string_view text, std::string_view kept) {
    std::string shown;
    for (std::size_t end = 0; !text.empty(); text.remove_prefix(std::min(end + 1, text.size()))) {
        end = std::min(text.find_first_of(kept), text.size());
        shown.append(printable(text.substr(0, end))).append(text.substr(end, 1));
    }
    return shown;
}

std::string quoted(const std::string& name) {
    if (printable(name) == name && name.find_first_of(" \"\\") == std::string::npos) return name;
    std::string text = "\"";
    for (const unsigned char byte : name)
        text += byte < ' ' || byte > '~' || byte == '"' || byte == '\\'
                    ? format("\\{:03o}", byte)
                    : std::string(1, static_cast<char>(byte));
    return text + '"';
}

Fd contents_of(const fs::Tree& tree, const std::string& path, const Version& version) {
    if (version && S_ISREG(version->mode)) return tree.open_regular(path, O_RDONLY);
    Fd text(check(::memfd_create("text", MFD_CLOEXEC), "make a memory file"));
    if (version) write_all(text.get(), version->target);
    return text;
}

std::string run_diff(const Fd& before, const Fd& after, const std::string& old_name,
                     const std::string& new_name) {
    const std::optional<std::string> program = find_program("diff");
    if (!program) fail("diff is not installed: install diffutils, or use `stage list`");
    Pipe output = make_pipe();
    Child diff = spawn({}, [&](Channel&) -> int {
        check(::dup2(output.write.get(), STDOUT_FILENO), "redirect");
        for (const Fd* file : {&before, &after}) check(::fcntl(file->get(), F_SETFD, 0), "pass a descriptor");
        execute(*program,
                {"diff", "-u", "--label", old_name, "--label", new_name, path_through_proc(before),
                 path_through_proc(after)},
                {});
    });
    output.write = Fd();
    std::string text = read_to_end(output.read.get(), 8 * largest_compared);
    if (diff.process.reap() > 1) fail("diff failed on {}", new_name);
    return text;
}

std::string diff_of(const Change& change, const Version& before, const Version& after) {
    const std::string name = change.name.substr(change.name.starts_with('/') ? 1 : 0);
    const std::string old_name = quoted("a/" + name), new_name = quoted("b/" + name);
    const auto mode_of = [](const Version& version) {
        return format("{:06o}", S_ISLNK(version->mode) ? S_IFLNK : version->mode);
    };
    const mode_t mode = (after ? after : before)->mode;
    if (!S_ISREG(mode) && !S_ISLNK(mode))
        return "# " + line_for({change.stage, change.path, change.name, before, after, change.only_mode});

    std::string text = format("diff --git {} {}\n", old_name, new_name);
    if (!before) text += format("new file mode {}\n", mode_of(after));
    if (!after) text += format("deleted file mode {}\n", mode_of(before));
    if (before && after && before->mode != after->mode)
        text += format("old mode {}\nnew mode {}\n", mode_of(before), mode_of(after));
    if (change.only_mode) return text;
    if (std::max(before ? before->size : 0, after ? after->size : 0) > largest_compared)
        return text + format("Files {} and {} differ, and one is over {} MiB\n", old_name, new_name,
                             largest_compared >> 20);
    return text + run_diff(contents_of(change.stage->lower, change.path, before),
                           contents_of(change.stage->upper, change.path, after),
                           before ? old_name : "/dev/null", after ? new_name : "/dev/null");
}

}  // namespace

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
    return line + (change.conflicts ? " (conflict)\n" : "\n");
}

Json changes_as_json(const std::vector<Change>& changes) {
    Json list = Json::array();
    for (const Change& change : changes) {
        list.push_back(Json::object({{"path", plain_json(change.name)},
                                     {"change", change.kind()},
                                     {"before", to_json(change.before)},
                                     {"after", to_json(change.after)},
                                     {"conflict", change.conflicts}}));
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

std::string unified_diff(const Change& change) {
    if (!change.after || !change.removes()) return diff_of(change, change.before, change.after);
    return diff_of(change, change.before, {}) + diff_of(change, {}, change.after);
}

std::string coloured_for_terminal(std::string_view diff) {
    std::string shown;
    bool in_hunk = false;
    for (const std::string& line : split(diff, '\n')) {
        in_hunk = line.starts_with("@@") || (in_hunk && !line.starts_with("diff ") && !line.starts_with('#'));
        const int style = !in_hunk ? 1 : line[0] == '+' ? 32 : line[0] == '-' ? 31 : line[0] == '@' ? 36 : 0;
        shown += format("\x1b[{}m{}\x1b[m\n", style, printable_but(line, "\t"));
    }
    return shown;
}

}  // namespace runcell::runtime
