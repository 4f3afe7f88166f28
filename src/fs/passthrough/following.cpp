// The guest's inotify watches.
#include "base/error.h"
#include "fs/passthrough/passthrough.h"

namespace runcell::fs {

void Passthrough::follow(NodeId id) {
    const Lock lock(mutex_);
    follow(nodes_.get(id));
}

// The traffic of a device or a FIFO is the host's, and is not shown to the guest.
void Passthrough::follow(Node& node) {
    if (node.sealed() || (node.type != S_IFREG && node.type != S_IFDIR && node.type != S_IFLNK)) return;
    const Descriptor file = nodes_.descriptor(node);
    const Descriptor folder = node.is_mount_root() ? nullptr : nodes_.descriptor(*node.parent);
    events_.follow(node.id, own_name(*file), folder ? own_name(*folder) : "", node.name);
    node.lasting = true;
    has_listeners_ = true;
}

void Passthrough::unfollow(NodeId id) {
    const Lock lock(mutex_);
    events_.unfollow(id);
}

bool Passthrough::is_deleted(NodeId id) try {
    return examine(*nodes_.descriptor(nodes_.get(id))).stx_nlink == 0;
} catch (const SystemError& error) {
    return error.code() == ESTALE;
}

void Passthrough::expect_event(const Node& node, std::uint32_t mask) {
    events_.expect(node.id, "", mask);
    if (node.parent != nullptr) events_.expect(node.parent->id, node.name, mask);
}

bool Passthrough::has_events() {
    if (!has_listeners_) return false;
    const Lock lock(mutex_);
    const bool is_stream_ready = streams_.collect();
    return events_.collect() || is_stream_ready;
}

std::vector<FileEvent> Passthrough::take_events(const std::function<bool(const FileEvent&)>& has_room) {
    const Lock lock(mutex_);
    std::vector<FileEvent> taken = events_.take(has_room);
    streams_.take(has_room, taken);
    return taken;
}

}  // namespace runcell::fs
