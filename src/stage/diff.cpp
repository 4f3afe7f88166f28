#include "stage/diff.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "git/text.h"
#include "stage/binary_diff.h"
#include "stage/listing.h"

namespace runcell::stage {
namespace {

using Version = std::optional<Change::Version>;

enum class Reader { person, git };

constexpr std::uint64_t largest_compared = 16 << 20;

std::string quoted(const std::string& name) {
    if (printable(name) == name && name.find_first_of(" \"\\") == std::string::npos) return name;
    std::string text = "\"";
    for (const unsigned char byte : name)
        text += byte < ' ' || byte > '~' || byte == '"' || byte == '\\'
                    ? format("\\{:03o}", byte)
                    : std::string(1, static_cast<char>(byte));
    return text + '"';
}

Fd contents_of(const Change& change, const Version& version, bool is_after) {
    if (!version || !S_ISREG(version->mode)) return make_memory_file(version ? version->target : "");
    return is_after ? change.open_after() : change.stage->lower.open_regular(change.path, O_RDONLY);
}

std::string header_for(const std::string& name) {
    return format("diff --git {} {}\n", quoted("a/" + name), quoted("b/" + name));
}

std::string mode_lines(const Version& before, const Version& after, Reader reader) {
    const auto mode_of = [&](const Version& version) {
        return reader == Reader::git || S_ISLNK(version->mode) ? mode_in_git(version->mode) : version->mode;
    };
    if (!before) return format("new file mode {:06o}\n", mode_of(after));
    if (!after) return format("deleted file mode {:06o}\n", mode_of(before));
    if (mode_of(before) == mode_of(after)) return {};
    return format("old mode {:06o}\nnew mode {:06o}\n", mode_of(before), mode_of(after));
}

std::string diff_between(const Change& change, const Version& before, const Version& after, Reader reader) {
    std::string remark =
        "# " + line_for({change.stage, change.path, change.name, before, after, change.only_mode});
    if (!is_file_or_symlink(after ? after : before)) return remark;
    const std::string name = change.name.substr(change.name.starts_with('/') ? 1 : 0);
    const std::string modes = mode_lines(before, after, reader);
    std::string text = header_for(name) + modes;
    if (change.only_mode) return modes.empty() ? remark : text;

    const Fd old_file = contents_of(change, before, false);
    const Fd new_file = contents_of(change, after, true);
    const std::string old_name = before ? quoted("a/" + name) : "/dev/null";
    const std::string new_name = after ? quoted("b/" + name) : "/dev/null";
    const bool is_large = std::max(before ? before->size : 0, after ? after->size : 0) > largest_compared;
    const std::string old_text = is_large ? "" : read_to_end(old_file.get()),
                      new_text = is_large ? "" : read_to_end(new_file.get());
    if (!is_large && old_text.find('\0') == std::string::npos && new_text.find('\0') == std::string::npos) {
        const std::string hunks = git::unified_hunks(old_text, new_text);
        return hunks.empty() ? text
                             : text.append(format("--- {}\n+++ {}\n", old_name, new_name)).append(hunks);
    }
    if (reader == Reader::git) {
        append_binary_diff(text, before ? &old_file : nullptr, after ? &new_file : nullptr);
        return text;
    }
    // Git fails on either line, so long as it begins and ends with these words.
    return text + (is_large ? format("Files {} and {}, one over {} MiB, differ\n", old_name, new_name,
                                     largest_compared >> 20)
                            : format("Binary files {} and {} differ\n", old_name, new_name));
}

std::string diff_of(const Change& change, Reader reader) {
    if (!change.after || !change.removes()) return diff_between(change, change.before, change.after, reader);
    return diff_between(change, change.before, {}, reader) + diff_between(change, {}, change.after, reader);
}

bool is_in_hunk(std::string_view line, bool was_in_hunk) {
    return line.starts_with("@@") || (was_in_hunk && line.find_first_of(" +-\\") == 0);
}

}  // namespace

std::string diff_for_review(const Change& change) {
    return diff_of(change, Reader::person);
}

std::string diff_for_git(const Change& change) {
    return diff_of(change, Reader::git);
}

std::string diff_of_empty_folder(const std::string& name, bool is_new) {
    return header_for(name) + (is_new ? "new file mode 160000\n" : "deleted file mode 160000\n");
}

mode_t mode_in_git(mode_t mode) {
    return S_ISLNK(mode) ? S_IFLNK : S_IFREG | ((mode & S_IXUSR) != 0 ? 0755 : 0644);
}

bool is_file_or_symlink(const Version& version) {
    return version && (S_ISREG(version->mode) || S_ISLNK(version->mode));
}

LineCounts count_lines(std::string_view diff) {
    LineCounts counts;
    bool in_hunk = false;
    for (const std::string& line : split(diff, '\n')) {
        in_hunk = is_in_hunk(line, in_hunk);
        if (in_hunk && line[0] == '+') ++counts.added;
        if (in_hunk && line[0] == '-') ++counts.removed;
    }
    return counts;
}

std::string for_terminal(std::string_view diff, bool coloured) {
    std::string shown;
    bool in_hunk = false;
    for (std::size_t end = 0; !diff.empty(); diff.remove_prefix(std::min(end + 1, diff.size()))) {
        const std::string_view line = diff.substr(0, end = std::min(diff.find('\n'), diff.size()));
        in_hunk = is_in_hunk(line, in_hunk);
        const int outside = line.starts_with("commit ") ? 33 : line.empty() || line[0] == ' ' ? 0 : 1;
        const int style = !in_hunk         ? outside
                          : line[0] == '+' ? 32
                          : line[0] == '-' ? 31
                          : line[0] == '@' ? 36
                                           : 0;
        const std::string text = printable_but(line, "\t");
        shown += coloured ? format("\x1b[{}m{}\x1b[m\n", style, text) : text + '\n';
    }
    return shown;
}

}  // namespace runcell::stage
