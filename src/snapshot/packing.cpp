#include "snapshot/packing.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/file.h"
#include "base/path.h"
#include "base/positioned_io.h"
#include "base/text.h"
#include "fs/file_system.h"

namespace runcell::snapshot {
namespace {

constexpr std::size_t piece_limit = 1 << 20;

void make(const Image& image, const fs::Tree& upper, const PackedEntry& entry) {
    const Fd folder = upper.open_folder(parent_path(entry.path));
    const fs::Name name(file_name(entry.path));
    if (S_ISLNK(entry.mode)) {
        check(::symlinkat(entry.target.c_str(), folder.get(), name.c_str()), "link");
    } else if (!entry.target.empty()) {
        check(::linkat(upper.open_folder(parent_path(entry.target)).get(),
                       fs::Name(file_name(entry.target)).c_str(), folder.get(), name.c_str(), 0),
              "link");
    } else if (S_ISREG(entry.mode)) {
        unpack_contents(image, entry.contents,
                        open_file(name.text(), O_WRONLY | O_CREAT | O_EXCL, 0600, folder.get()));
    } else if (S_ISDIR(entry.mode)) {
        check(::mkdirat(folder.get(), name.c_str(), 0700), "create");
    } else {
        check(::mknodat(folder.get(), name.c_str(), S_ISFIFO(entry.mode) ? S_IFIFO : S_IFSOCK, 0), "create");
    }
}

void set_attributes(const fs::Tree& upper, const PackedEntry& entry) {
    const Fd folder = upper.open_folder(parent_path(entry.path));
    const std::string name = entry.path == "/" ? "." : file_name(entry.path);
    fs::set_owner(folder, name, entry.uid, entry.gid);
    if (!S_ISLNK(upper.find(entry.path).value().status.stx_mode))
        check(::fchmodat(folder.get(), name.c_str(), entry.mode & ALLPERMS, 0), "set the mode");
    const timespec times[] = {{0, UTIME_OMIT}, {entry.modified_seconds, entry.modified_ns}};
    check(::utimensat(folder.get(), name.c_str(), times, AT_SYMLINK_NOFOLLOW), "set the time");
}

}  // namespace

PackedContents pack_contents(ImageWriter& image, const Fd& file) {
    const struct stat status = status_of(file);
    if (!S_ISREG(status.st_mode)) fail("only a regular file has contents to save");
    PackedContents packed{.size = static_cast<std::uint64_t>(status.st_size)};
    std::vector<std::byte> bytes;
    for (off_t at = 0, end = 0; at < status.st_size; at += std::ssize(bytes)) {
        if (at == end) {
            at = ::lseek(file.get(), at, SEEK_DATA);
            if (at < 0 && errno == ENXIO) break;
            end =
                check(::lseek(file.get(), check(at, "find a file's data"), SEEK_HOLE), "find a file's holes");
        }
        bytes.resize(std::min<std::size_t>(end - at, piece_limit));
        read_at(file, at, std::span(bytes));
        packed.pieces.push_back(
            {static_cast<std::uint64_t>(at), bytes.size(), image.append(bytes), checksum_of(bytes)});
    }
    return packed;
}

void unpack_contents(const Image& image, const PackedContents& contents, const Fd& file) {
    check(::ftruncate(file.get(), 0), "empty a file");
    check(::ftruncate(file.get(), static_cast<off_t>(contents.size)), "size a file");
    std::vector<std::byte> bytes;
    for (const PackedContents::Piece& piece : contents.pieces) {
        bytes.resize(std::min(piece.size, piece_limit));
        read_at(image.file(), piece.place, std::span(bytes));
        if (checksum_of(bytes) != piece.checksum)
            fail("the checkpoint is damaged: the checksum of a file in it is wrong");
        write_at(file, piece.offset, std::span(bytes));
    }
}

PackedStage pack_stage(ImageWriter& image, const Fd& store) {
    const fs::Tree upper(open_file("upper", O_PATH | O_DIRECTORY | O_NOFOLLOW, 0, store.get()));
    PackedStage stage{.journal =
                          pack_contents(image, open_file("journal", O_RDONLY | O_NOFOLLOW, 0, store.get()))};
    std::map<std::uint64_t, std::string> linked;  // By inode.
    for (std::vector<std::string> left = {"/"}; !left.empty();) {
        const std::string path = std::move(left.back());
        left.pop_back();
        const std::optional<fs::Tree::Found> found = upper.find(path);
        if (!found) continue;
        const struct statx& status = found->status;
        PackedEntry entry{path,           status.stx_mode,          status.stx_uid,
                          status.stx_gid, status.stx_mtime.tv_nsec, status.stx_mtime.tv_sec};
        if (S_ISDIR(entry.mode)) {
            for (const std::string& name : list_folder(upper.open_folder(path, O_RDONLY)))
                left.push_back(join_path(path, name));
        } else if (S_ISLNK(entry.mode)) {
            entry.target = fs::target_of(found->file);
        } else if (status.stx_nlink > 1 && !linked.try_emplace(status.stx_ino, path).second) {
            entry.target = linked[status.stx_ino];
        } else if (S_ISREG(entry.mode)) {
            entry.contents = pack_contents(image, upper.open_regular(path, O_RDONLY));
        }
        stage.entries.push_back(std::move(entry));
    }
    return stage;
}

void unpack_stage(const Image& image, const PackedStage& stage, const fs::StageFolders& fresh) {
    const fs::Tree upper(duplicate(fresh.upper.get()));
    for (const PackedEntry& entry : stage.entries) {
        if (entry.path != join_path("/", entry.path) ||
            (!S_ISLNK(entry.mode) && !entry.target.empty() && !entry.target.starts_with('/')))
            fail("the checkpoint is damaged: a path of a stage's is not clean");
        if (entry.path != "/") within(printable(entry.path), [&] { make(image, upper, entry); });
    }
    // Filling a folder changes its time, and its mode may forbid it.
    for (auto entry = stage.entries.rbegin(); entry != stage.entries.rend(); ++entry)
        within(printable(entry->path), [&] { set_attributes(upper, *entry); });
    // Last, so that a restore which is cut short can replace or delete nothing underneath.
    unpack_contents(image, stage.journal, fresh.journal);
}

}  // namespace runcell::snapshot
