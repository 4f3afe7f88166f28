// What other processes do to the files on which a guest has inotify watches, as events for those watches.
// The caller provides the locking. firmware/patches/fuse-host-events.patch is the other side.
#pragma once

#include <sys/inotify.h>

#include <deque>
#include <map>
#include <set>

#include "fs/change_watch.h"

namespace runcell::fs {

class HostEvents {
public:
    static constexpr std::size_t watch_limit = 65'536, queue_limit = 16'384;

    using IsDeleted = std::function<bool(NodeId)>;

    // The watch's alarm is readable when there is something to collect.
    HostEvents(const ChangeWatch& changes, IsDeleted is_deleted)
        : changes_(changes), is_deleted_(std::move(is_deleted)) {}

    // `file` and `folder` are paths. The file server's own descriptors put off the event for a deleted file,
    // so its folder is watched for that, unless it is empty.
    void follow(NodeId node, const std::string& file, const std::string& folder, const std::string& name);
    void unfollow(NodeId node);
    void unfollow_all_of(const std::function<bool(NodeId)>& chooses);
    std::vector<NodeId> followed() const;  // Once for each watch.

    // The guest has just done this, and tells its own watches.
    void expect(NodeId node, const std::string& name, std::uint32_t mask);
    void report_overflow();

    bool collect();  // Says whether there are events to take.
    std::vector<FileEvent> take(const std::function<bool(const FileEvent&)>& has_room);

private:
    struct Followed {
        int watch = -1, folder_watch = -1;
        std::size_t count = 0;
        std::string name;
    };

    struct Watch {
        std::set<NodeId> nodes;
        std::multimap<std::string, NodeId> children;  // Those that are followed, by name.
    };

    int add_watch(const std::string& path, std::uint32_t mask);
    void drop(NodeId node);
    void translate(int watch, FileEvent event, std::vector<FileEvent>& batch);

    const ChangeWatch& changes_;
    IsDeleted is_deleted_;
    Fd inotify_;  // Made when first needed: as under runc, it counts against the user's limit.
    std::map<NodeId, Followed> followed_;
    std::map<int, Watch> watches_;
    std::vector<FileEvent> expected_;
    std::deque<FileEvent> queue_;
};

}  // namespace runcell::fs
