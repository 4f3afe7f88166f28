// The client's inotify watches, for what the user changes in the lower tree.
#include "base/error.h"
#include "base/path.h"
#include "fs/stage/staged.h"

namespace runcell::fs {

void Staged::follow(NodeId id) {
    const Lock lock(mutex_);
    follow(nodes_.get(id));
}

void Staged::follow(Node& node) {
    if (!events_ || !node.has_name()) return;
    const std::string path = path_of(node);
    const std::optional<Tree::Found> file = layers_.find_lower(path);
    if (!file || (node.type != S_IFREG && node.type != S_IFDIR && node.type != S_IFLNK)) return;
    const std::optional<Tree::Found> folder =
        path == "/" ? std::nullopt : layers_.find_lower(parent_path(path));
    events_->follow(node.id, own_name(file->file), folder ? own_name(folder->file) : "", node.name);
    node.is_followed = true;
    has_followers_ = true;
}

void Staged::unfollow(NodeId id) {
    const Lock lock(mutex_);
    if (events_) events_->unfollow(id);
}

bool Staged::is_deleted(NodeId id) try {
    const Node& node = nodes_.get(id);
    const Layers::Found found = find_again(node);
    return !found.is_upper && node.origin != Origin{} && node.origin != Origin::of(found.status);
} catch (const SystemError& error) {
    return error.code() == ESTALE || error.code() == ENOENT;
}

bool Staged::has_events() {
    if (!has_followers_) return false;
    const Lock lock(mutex_);
    return events_ && events_->collect();
}

// Not what the stage covers, has deleted or leaves out.
bool Staged::concerns_client(const FileEvent& event) try {
    const Node* node = nodes_.find(event.node);
    if (node == nullptr || !node->has_name() || event.mask == IN_Q_OVERFLOW) return event.name.empty();
    const std::string path = event.name.empty() ? path_of(*node) : join_path(path_of(*node), event.name);
    return layers_.would_show_lower(path);
} catch (const SystemError&) {
    return false;
}

std::vector<FileEvent> Staged::take_events(const std::function<bool(const FileEvent&)>& has_room) {
    const Lock lock(mutex_);
    std::vector<FileEvent> taken = events_ ? events_->take(has_room) : std::vector<FileEvent>();
    std::erase_if(taken, [this](const FileEvent& event) { return !concerns_client(event); });
    return taken;
}

}  // namespace runcell::fs
