#include "stage/diff.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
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

Fd contents_of(const fs::Tree& tree, const std::string& path, const Version& version) {
    if (version && S_ISREG(version->mode)) return tree.open_regular(path, O_RDONLY);
    Fd text(check(::memfd_create("text", MFD_CLOEXEC), "make a memory file"));
    if (version) write_all(text.get(), version->target);
    check(::lseek(text.get(), 0, SEEK_SET), "rewind a file");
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
                {"diff", "-u", "--text", "--label", old_name, "--label", new_name, path_through_proc(before),
                 path_through_proc(after)},
                {});
    });
    output.write = Fd();
    std::string text = read_to_end(output.read.get(), 8 * largest_compared);
    if (diff.process.reap() > 1) fail("diff failed on {}", new_name);
    return text;
}

bool is_binary(const Fd& file) {
    const bool has_zero = read_to_end(file.get(), largest_compared).find('\0') != std::string::npos;
    check(::lseek(file.get(), 0, SEEK_SET), "rewind a file");
    return has_zero;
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

    const Fd old_file = contents_of(change.stage->lower, change.path, before);
    const Fd new_file = contents_of(change.stage->upper, change.path, after);
    const std::string old_name = before ? quoted("a/" + name) : "/dev/null";
    const std::string new_name = after ? quoted("b/" + name) : "/dev/null";
    const bool is_large = std::max(before ? before->size : 0, after ? after->size : 0) > largest_compared;
    if (!is_large && !is_binary(old_file) && !is_binary(new_file))
        return text + run_diff(old_file, new_file, old_name, new_name);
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

}  // namespace runcell::stage
