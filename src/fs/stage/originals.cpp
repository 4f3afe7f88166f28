#include "fs/stage/originals.h"

#include <unistd.h>
#include <xxhash.h>

#include "base/error.h"
#include "base/file.h"
#include "fs/checksum.h"
#include "fs/status.h"

namespace runcell::fs {

std::optional<std::uint64_t> checksum_at(const Tree& tree, const std::string& path,
                                         const Tree::Found& found) try {
    if (S_ISLNK(found.status.stx_mode)) {
        const std::string target = target_of(found.file);
        return XXH3_64bits(target.data(), target.size());
    }
    if (!S_ISREG(found.status.stx_mode) || found.status.stx_size > largest_summed) return std::nullopt;
    const Fd file = tree.open_regular(path, O_RDONLY);
    const std::uint64_t checksum = checksum_of(file, found.status.stx_size);
    if (Fingerprint::of(examine(file)) != Fingerprint::of(found.status)) return std::nullopt;
    return checksum;
} catch (const SystemError&) {
    return std::nullopt;
}

std::string name_of_original(const StageJournal::History& history) {
    return format("{:016x}-{}", history.checksum.value(), history.original.value().size);
}

void keep_original(const Tree& lower, const std::string& path, const StageJournal::History& history,
                   const Fd& work) try {
    if (!history.checksum || !S_ISREG(history.original->mode) || history.original->size > largest_kept)
        return;
    const Fd file = lower.open_regular(path, O_RDONLY);
    if (Fingerprint::of(examine(file)) != history.original) return;
    char buffer[8000];
    const std::string_view start(buffer, read_some(file.get(), buffer));
    if (start.find('\0') != std::string::npos && !start.starts_with("DIRC")) return;
    copy_contents(file, open_file(name_of_original(history), O_WRONLY | O_CREAT | O_EXCL, 0600, work.get()));
} catch (const SystemError&) {
    // It is there already, or else an edit of the user's will be a conflict.
}

Fd open_original(const StageJournal::History& history, const Fd& work) {
    if (!history.checksum) return {};
    const Tree kept(duplicate(work.get()));
    const std::string path = '/' + name_of_original(history);
    const std::optional<Tree::Found> found = kept.find(path);
    const bool is_whole = found && S_ISREG(found->status.stx_mode) &&
                          found->status.stx_size == history.original->size &&
                          checksum_at(kept, path, *found) == history.checksum;
    return is_whole ? kept.open_regular(path, O_RDONLY) : Fd();
}

}  // namespace runcell::fs
