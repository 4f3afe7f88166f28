// What a stage knows of the folder underneath: how each path looked when it was first touched, and whether
// it has been deleted. A stored format: docs/formats.md describes it.
#pragma once

#include <sys/stat.h>

#include <map>
#include <optional>
#include <set>
#include <string>

#include "base/fd.h"

namespace runcell::fs {

struct Fingerprint {
    static Fingerprint of(const struct statx& status);
    bool operator==(const Fingerprint&) const = default;

    std::uint64_t mode = 0, inode = 0, size = 0;
    std::int64_t modified_ns = 0, changed_ns = 0;
};

class StageJournal {
public:
    enum class Event : std::uint8_t { copied, hidden, applying, settled, concealed, shared };

    struct History {
        std::optional<Fingerprint> original;    // None if the path was new.
        std::optional<std::uint64_t> checksum;  // Of the original's contents.
        bool hidden = false;                    // What lies underneath no longer shows.
        bool applying = false;
        Fingerprint displaced;  // The version that the latest apply may discard, if not the original.
        std::optional<std::uint64_t> draft_checksum;  // Of what that puts in its place, if it was merged.
        bool settled = false;                         // Applied or dropped.
    };

    explicit StageJournal(Fd file);  // Reads it all.
    void read_on();                  // What a run that is going on has added.

    void note(Event event, const std::string& path, const Fingerprint& now = {},
              std::optional<std::uint64_t> checksum = {});
    void sync() const;

    History of(const std::string& path) const;
    std::uint32_t folders_taken_from(const std::string& folder) const;  // Those in it, copied or hidden.
    const std::map<std::string, History>& all() const { return paths_; }
    const std::set<std::string>& concealed() const { return concealed_; }  // Those that the run came across.
    bool is_applying_to(std::uint64_t original_inode, const std::string& but_for_path) const;

    // The inodes of the upper files that other runs' stages have too. None of them may be changed.
    std::set<std::uint64_t> take_shared() { return std::move(shared_); }

private:
    struct Line;

    void remember(const Line& line);

    Fd file_;
    off_t size_ = 0;
    std::map<std::string, History> paths_;
    std::map<std::string, std::uint32_t> folders_taken_;
    std::map<std::uint64_t, std::set<std::string>> applying_;  // By the original's inode.
    std::set<std::string> concealed_;
    std::set<std::uint64_t> shared_;
};

}  // namespace runcell::fs
