// Learns from fanotify what other processes do to the files that a guest caches, and notes it in the guest's
// table. Each file has a mark of its own, so a change through another hard link or mount is seen. Any thread
// may call it.
#pragma once

#include <poll.h>

#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "fs/change_table.h"
#include "fs/writers.h"

namespace runcell::fs {

// It only bounds what raises no event, such as the mtime of a file that the guest has not opened and the host
// maps.
inline constexpr Lifetime watched_lifetime = std::chrono::seconds(30);

// Where nothing is watched and a short delay will do. Under a second, since the guest rounds up to its
// clock's tick.
inline constexpr Lifetime brief_lifetime{950};

// On other file systems, other machines or servers make changes of which this kernel knows nothing.
inline bool can_be_watched(Backing backing) {
    return backing == Backing::local || backing == Backing::overlay;
}

class ChangeWatch {
public:
    struct Subject {
        explicit Subject(NodeId id) : node(id) {}

        NodeId node;
        std::atomic<bool> is_marked = false;
        std::atomic<Writers> writers = Writers::unknown;
        std::size_t key = 0;
        std::weak_ptr<const Fd> guarded;
    };

    // Two opens of one mount namespace's mountinfo. Polling takes the news away, so a sleeper needs its own.
    struct MountTable {
        Fd news, alarm;
    };

    ChangeWatch();

    // Before the process is confined or has threads. Where the host has no group to give, nothing is watched.
    void open(std::size_t mark_limit);
    const Fd& group() const { return group_; }  // Closing it waits for the kernel, for milliseconds.

    // Readable when there is something to publish, or one of the sources that were added is.
    const Fd& alarm() const { return alarm_; }
    void add_to_alarm(const Fd& source, std::uint32_t events = POLLIN) const;

    void attach(const std::optional<ChangeTable>& table);  // What its guest has cached is then out of date.
    bool is_active() const { return is_active_; }

    void add_mounts(const std::string& name, MountTable mounts);
    void remove_mounts(const std::string& name);

    // Mark first, and then read what the guest is to cache. The working folder must be /proc/self/fd.
    // Returns 0, or the errno for which it could not.
    int mark(const std::shared_ptr<Subject>& subject, mode_t type, const Fd& file);

    // Sets its writers to `none`, until another process opens it or the guard ends. Opens are watched no
    // longer than that, or each start of a program would wake every VM that has used it. `file` is open, and
    // not only as a path.
    bool guard(Subject& subject, const std::shared_ptr<const Fd>& file);
    void end_guard(Subject& subject, const Fd& file, Writers now);

    void note(NodeId node, ChangeTable::Part part);

    // The host queues an event before the call that caused it returns. So once this has been called, the
    // guest may be given anything that was read before: whatever change that tells of is in the table.
    void publish();

private:
    void ignore_opens(const Fd& file) const;
    void read_events();
    bool take_event(std::uint64_t mask, bool is_own, std::size_t file_key);
    void start_afresh();

    Fd group_, alarm_;
    pid_t own_pid_ = 0;
    std::size_t mark_limit_ = 0;
    std::atomic<bool> is_active_ = false;

    std::mutex mutex_;
    std::optional<ChangeTable> table_;
    std::map<std::string, MountTable> mounts_;
    std::vector<pollfd> polled_;  // The group, and then the mounts' news.
    // By a hash of the file's handle. An entry outlives its node, since the mark does.
    std::unordered_multimap<std::size_t, std::weak_ptr<Subject>> subjects_;
    std::size_t marks_ = 0;
};

}  // namespace runcell::fs
