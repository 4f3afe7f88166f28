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

namespace runcell::fs {

class ChangeWatch {
public:
    // Whether another process has the file open for writing, and so could change it with no event.
    enum class Writers : std::uint8_t { unknown, none, possible };

    struct Subject {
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

    // Before the process is confined or has threads. Where the host has no group to give, nothing is watched.
    void open(std::size_t mark_limit);
    const Fd& group() const { return group_; }  // Closing it waits for the kernel, for milliseconds.
    const Fd& alarm() const { return alarm_; }  // Readable when there is something to publish.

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
