#include "fs/stage/journal.h"

#include <sys/uio.h>
#include <unistd.h>

#include "base/archive.h"
#include "base/file.h"
#include "base/path.h"
#include "fs/status.h"

namespace runcell::fs {
namespace {

using Length = std::uint32_t;

}  // namespace

struct StageJournal::Line {
    Event event{};
    std::string path;
    Fingerprint now;
    std::optional<std::uint64_t> checksum;

    void persist(Archive& archive) {
        archive(event, path, now);
        archive.since(3, checksum);
    }
};

Fingerprint Fingerprint::of(const struct statx& status) {
    return {status.stx_mode, status.stx_ino, status.stx_size, in_nanoseconds(status.stx_mtime),
            in_nanoseconds(status.stx_ctime)};
}

StageJournal::StageJournal(Fd file) : file_(std::move(file)) {
    read_on();
}

// A crash can cut the last line short, or leave zeros in its place. What it was about had not happened yet.
void StageJournal::read_on() {
    check(::lseek(file_.get(), size_, SEEK_SET), "read the stage's journal");
    const std::string bytes = read_to_end(file_.get(), std::size_t{1} << 32);
    std::string_view rest = bytes;
    while (rest.size() >= sizeof(Length)) {
        const auto length = decode<Length>(rest.substr(0, sizeof(Length)));
        if (length == 0 || length > rest.size() - sizeof length) break;
        const auto line = decode<Line>(rest.substr(sizeof length, length));
        if (line.event > Event::shared || line.path != join_path("/", line.path) ||
            line.path.find('\0') != std::string::npos)
            fail("the stage's journal is damaged");
        remember(line);
        rest.remove_prefix(sizeof length + length);
    }
    size_ += static_cast<off_t>(bytes.size() - rest.size());
}

void StageJournal::note(Event event, const std::string& path, const Fingerprint& now,
                        std::optional<std::uint64_t> checksum) {
    const Line entry{event, path, now, checksum};
    const std::string line = encode(entry);
    // Zeros end the journal, whatever a write that failed has left beyond them.
    std::string bytes = encode(static_cast<Length>(line.size())) + line + encode(Length{});
    const iovec piece{bytes.data(), bytes.size()};
    if (check(::pwritev2(file_.get(), &piece, 1, size_, 0), "write the stage's journal") !=
        std::ssize(bytes)) {
        check(::ftruncate(file_.get(), size_), "write the stage's journal");
        throw SystemError(ENOSPC, "write the stage's journal");
    }
    size_ += static_cast<off_t>(sizeof(Length) + line.size());
    remember(entry);
}

void StageJournal::remember(const Line& line) {
    const auto& [event, path, now, checksum] = line;
    if (event == Event::concealed) concealed_.insert(path);
    if (event == Event::shared) shared_.insert(now.inode);
    if (event >= Event::concealed) return;
    History& history = paths_[path];
    if (event == Event::applying) {
        history.displaced = now;
        history.draft_checksum = checksum;
        if (history.original) applying_[history.original->inode].insert(path);
    }
    if (event <= Event::hidden && !history.original) {
        history.original = now;
        history.checksum = checksum;
        if (S_ISDIR(now.mode) && path != "/") ++folders_taken_[parent_path(path)];
    }
    history.hidden |= event == Event::hidden;
    history.applying |= event == Event::applying;
    history.settled |= event == Event::settled;
}

bool StageJournal::is_applying_to(std::uint64_t original_inode, const std::string& but_for_path) const {
    const auto found = applying_.find(original_inode);
    return found != applying_.end() && found->second.size() > found->second.count(but_for_path);
}

void StageJournal::sync() const {
    check(::fdatasync(file_.get()), "sync the stage's journal");
}

StageJournal::History StageJournal::of(const std::string& path) const {
    const auto found = paths_.find(path);
    return found == paths_.end() ? History{} : found->second;
}

std::uint32_t StageJournal::folders_taken_from(const std::string& folder) const {
    const auto found = folders_taken_.find(folder);
    return found == folders_taken_.end() ? 0 : found->second;
}

}  // namespace runcell::fs
