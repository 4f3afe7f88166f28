#include "fs/host_events.h"

#include <unistd.h>

#include <cstring>

#include "base/error.h"

namespace runcell::fs {
namespace {

constexpr std::uint32_t removals = IN_DELETE | IN_MOVED_TO;
constexpr std::uint32_t changes = removals | IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_MOVED_FROM |
                                  IN_CREATE | IN_DELETE_SELF | IN_MOVE_SELF;

}  // namespace

int HostEvents::add_watch(const std::string& path, std::uint32_t mask) {
    if (!inotify_) {
        Fd made(check(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC), "watch files"));
        changes_.add_to_alarm(made);
        inotify_ = std::move(made);
    }
    return ::inotify_add_watch(inotify_.get(), path.c_str(), mask | IN_MASK_ADD);
}

void HostEvents::follow(NodeId node, const std::string& file, const std::string& folder,
                        const std::string& name) {
    if (const auto known = followed_.find(node); known != followed_.end()) {
        if (known->second.count == watch_limit) refuse(ENOSPC);
        ++known->second.count;
        return;
    }
    if (followed_.size() >= watch_limit) refuse(ENOSPC);
    const int watch = check(add_watch(file, changes), "watch a file");
    const int folder_watch = folder.empty() ? -1 : add_watch(folder, removals);
    followed_[node] = {watch, folder_watch, 1, name};
    watches_[watch].nodes.insert(node);
    if (folder_watch >= 0) watches_[folder_watch].children.emplace(name, node);
}

void HostEvents::unfollow(NodeId node) {
    const auto found = followed_.find(node);
    if (found != followed_.end() && --found->second.count == 0) drop(node);
}

void HostEvents::unfollow_all_of(const std::function<bool(NodeId)>& chooses) {
    for (auto next = followed_.begin(); next != followed_.end();) {
        if (const NodeId node = next++->first; chooses(node)) drop(node);
    }
}

void HostEvents::drop(NodeId node) {
    const auto dropped = followed_.extract(node);
    if (!dropped) return;
    for (const int number : {dropped.mapped().watch, dropped.mapped().folder_watch}) {
        const auto found = watches_.find(number);
        if (found == watches_.end()) continue;
        auto& [nodes, children] = found->second;
        nodes.erase(node);
        for (auto [child, end] = children.equal_range(dropped.mapped().name); child != end;)
            child = child->second == node ? children.erase(child) : std::next(child);
        if (!nodes.empty() || !children.empty()) continue;
        ::inotify_rm_watch(inotify_.get(), number);
        watches_.erase(found);
    }
}

std::vector<NodeId> HostEvents::followed() const {
    std::vector<NodeId> nodes;
    for (const auto& [node, followed] : followed_) nodes.insert(nodes.end(), followed.count, node);
    return nodes;
}

void HostEvents::expect(NodeId node, const std::string& name, std::uint32_t mask) {
    if (followed_.contains(node) && expected_.size() < queue_limit)
        expected_.push_back({node, mask, 0, name});
}

void HostEvents::report_overflow() {
    queue_.clear();
    for (const auto& [node, followed] : followed_) queue_.push_back({node, IN_Q_OVERFLOW});
}

bool HostEvents::collect() {
    std::vector<FileEvent> batch;
    bool has_overflowed = false;
    char buffer[16 << 10];
    const std::size_t size =
        inotify_ ? std::max<ssize_t>(::read(inotify_.get(), buffer, sizeof buffer), 0) : 0;
    inotify_event event{};
    for (std::size_t at = 0; at < size; at += sizeof event + event.len) {
        std::memcpy(&event, &buffer[at], sizeof event);
        has_overflowed = has_overflowed || (event.mask & IN_Q_OVERFLOW) != 0;
        // The guest's kernel numbers its own renames from 1.
        const std::uint32_t cookie = event.cookie == 0 ? 0 : event.cookie | 1U << 31;
        translate(event.wd, {{}, event.mask, cookie, event.len == 0 ? "" : &buffer[at + sizeof event]},
                  batch);
    }
    // If another process has touched the same name meanwhile, the echo stays, so that the last word is the
    // right one.
    for (const FileEvent& own : std::exchange(expected_, {})) {
        const auto is_its = [&](const FileEvent& one) {
            return one.node == own.node && one.name == own.name;
        };
        const auto is_foreign = [&](const FileEvent& one) {
            return is_its(one) && (one.mask & own.mask) == 0;
        };
        if (std::ranges::none_of(batch, is_foreign)) std::erase_if(batch, is_its);
    }
    if (has_overflowed || queue_.size() + batch.size() > queue_limit + followed_.size()) {
        report_overflow();
    } else {
        queue_.insert(queue_.end(), batch.begin(), batch.end());
    }
    return !queue_.empty();
}

void HostEvents::translate(int watch, FileEvent event, std::vector<FileEvent>& batch) {
    const auto found = watches_.find(watch);
    if (found == watches_.end() || (event.mask & IN_IGNORED) != 0) return;
    std::vector<NodeId> ended, doubtful;
    for (const NodeId node : found->second.nodes) {
        event.node = node;
        batch.push_back(event);
        if ((event.mask & (IN_DELETE_SELF | IN_UNMOUNT)) != 0) ended.push_back(node);
    }
    if ((event.mask & removals) != 0) {
        for (auto [child, end] = found->second.children.equal_range(event.name); child != end; ++child)
            doubtful.push_back(child->second);
    }
    for (const NodeId node : doubtful) {
        if (!is_deleted_(node)) continue;
        batch.push_back({node, IN_DELETE_SELF});
        ended.push_back(node);
    }
    for (const NodeId node : ended) drop(node);
}

std::vector<FileEvent> HostEvents::take(const std::function<bool(const FileEvent&)>& has_room) {
    std::vector<FileEvent> taken;
    for (; !queue_.empty() && has_room(queue_.front()); queue_.pop_front())
        taken.push_back(std::move(queue_.front()));
    return taken;
}

}  // namespace runcell::fs
