// What a stage knows of the folder underneath: how each path looked when it was first touched, and whether
// it has been deleted. A stored format: docs/formats.md describes it.
#pragma once

#include <sys/stat.h>

#include <map>
#include <optional>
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
    enum class Event : std::uint8_t { copied, hidden, applying, settled };

    struct History {
        std::optional<Fingerprint> original;  // None if the path was new.
        bool hidden = false;                  // What lies underneath no longer shows.
        bool applying = false;
        bool settled = false;  // Applied or dropped.
    };

    explicit StageJournal(Fd file);  // Reads it all.

    void note(Event event, const std::string& path, const Fingerprint& now = {});
    void sync() const;

    History of(const std::string& path) const;
    std::uint32_t folders_taken_from(const std::string& folder) const;  // Those in it, copied or hidden.
    const std::map<std::string, History>& all() const { return paths_; }

private:
    void remember(Event event, const std::string& path, const Fingerprint& now);

    Fd file_;
    off_t size_ = 0;
    std::map<std::string, History> paths_;
    std::map<std::string, std::uint32_t> folders_taken_;
};

}  // namespace runcell::fs
