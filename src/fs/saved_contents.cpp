#include "fs/saved_contents.h"

#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "fs/checksum.h"
#include "fs/status.h"

namespace runcell::fs {

SavedContents SavedContents::of(const struct statx& status, bool has_name) {
    return {has_name,        status.stx_mode,         status.stx_uid,          status.stx_gid,
            status.stx_size, status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec};
}

void SavedContents::take_fingerprint(const OpenToRead& open) try {
    const auto file = open();
    const struct statx status = examine(*file);
    fingerprint = {status.stx_ino, status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec,
                   checksum_of(*file, size)};
} catch (const SystemError& error) {
    if (error.code() != EACCES) throw;
}

// Engines move a container's files in archives, which keep whole seconds.
void SavedContents::check_unchanged(const struct statx& status) const {
    if (status.stx_size != size) fail("its size has changed from {} to {}", size, status.stx_size);
    const statx_timestamp& time = status.stx_mtime;
    if (time.tv_sec != modified_seconds || (time.tv_nsec != modified_ns && time.tv_nsec != 0))
        fail("it has changed: its time of modification is another");
}

void SavedContents::check_fingerprint(const struct statx& status, const OpenToRead& open) const {
    if (!fingerprint) return;
    const bool untouched = status.stx_ino == fingerprint->inode &&
                           status.stx_ctime.tv_sec == fingerprint->changed_seconds &&
                           status.stx_ctime.tv_nsec == fingerprint->changed_ns;
    if (!untouched && checksum_of(*open(), size) != fingerprint->checksum)
        fail("it has changed: it has other contents");
}

void SavedContents::persist(Archive& archive) {
    enum Kind : std::uint8_t { nameless, named, fingerprinted };
    Kind kind = fingerprint ? fingerprinted : has_name ? named : nameless;
    archive(kind, mode, uid, gid, size, modified_seconds, modified_ns);
    if (kind > fingerprinted) fail("malformed data: a kind of open file");
    if (archive.loading()) has_name = kind != nameless;
    if (kind == fingerprinted) archive(archive.loading() ? fingerprint.emplace() : fingerprint.value());
}

Fd SavedContents::recreate(const Fd& folder, const Carry& carry) const {
    Fd file = within("it had been deleted, and there is no place for a copy",
                     [&] { return open_file(".", O_RDWR | O_TMPFILE, 0600, folder.get()); });
    carry(file);
    // The owner may be one that this user namespace lacks.
    if (::fchownat(file.get(), "", uid, gid, AT_EMPTY_PATH) < 0 && errno != EINVAL)
        throw SystemError(errno, "set its owner");
    check(::fchmod(file.get(), mode & ACCESSPERMS), "set its mode");
    const timespec times[] = {{0, UTIME_OMIT}, {modified_seconds, modified_ns}};
    check(::futimens(file.get(), times), "set its time");
    return file;
}

}  // namespace runcell::fs
