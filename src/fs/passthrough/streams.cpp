// Which of the host's sockets and FIFOs a guest may reach, and as whom.
#include <linux/capability.h>
#include <sys/socket.h>

#include <climits>

#include "base/error.h"
#include "fs/passthrough/passthrough.h"

namespace runcell::fs {
namespace {

void hold_to(const Authority& authority, Endpoint& endpoint) {
    const Authority* found = authority.for_caller(endpoint.uid, endpoint.gid);
    if (found == nullptr || (found != &authority && endpoint.action == Endpoint::Action::bind))
        refuse(EACCES);
    std::erase_if(endpoint.groups, [&](std::uint32_t gid) { return !found->can_be_in_group(gid); });
    endpoint.overrides_modes = found->has(CAP_DAC_OVERRIDE);
}

std::string path_in_export(const Node& node) {
    std::string path;
    for (const Node* step = &node; step->parent->id != NodeId::root; step = step->parent) {
        if (path.size() > PATH_MAX) refuse(ENAMETOOLONG);
        path.insert(0, '/' + step->name);
    }
    return path.empty() ? "/" : path;
}

Streams::Kind kind_of(const Endpoint& endpoint) {
    if (endpoint.action == Endpoint::Action::open_fifo) return Streams::Kind::fifo;
    if (endpoint.how == SOCK_STREAM) return Streams::Kind::bytes;
    const bool is_bound = endpoint.how == SOCK_DGRAM && endpoint.action == Endpoint::Action::bind;
    return is_bound ? Streams::Kind::bound_for_datagrams : Streams::Kind::messages;
}

}  // namespace

StreamAnswer Passthrough::open_stream(NodeId id, const Endpoint& wanted) {
    Lock lock(mutex_);
    Node& node = nodes_.get(id);
    // Those in a container's own root stay in the guest, where they cost no request.
    if (!broker_ || node.sealed() || node.mount->cached) refuse(EOPNOTSUPP);
    require_room_for_descriptor();
    Endpoint endpoint = wanted;
    hold_to(node.authority(), endpoint);
    // The whole path is walked, so that the folders' modes count too. But a FIFO that is open can be opened
    // again through /proc, even with no name.
    const auto open =
        node.type != S_IFIFO
            ? streams_.all().end()
            : std::ranges::find(streams_.all(), id, [](const auto& entry) { return entry.second.node; });
    const bool is_open = open != streams_.all().end();
    const Descriptor top = is_open ? open->second.file : node.mount->tree->root;
    endpoint.path = is_open ? "" : path_in_export(node);
    if (node.type == S_IFIFO) node.lasting = true;

    lock.unlock();  // The broker may have to be started, by a process that is waiting for this one.
    Fd opened = broker_(*top, endpoint);
    lock.lock();
    const Export* tree = nodes_.get(id).identity.tree;
    has_listeners_ = true;
    return streams_.add(
        Handle{++last_handle_},
        {budget_.adopt(std::move(opened)), kind_of(endpoint), id, tree, {endpoint.uid, endpoint.gid}});
}

StreamAnswer Passthrough::call_stream(Handle stream, const StreamCall& call) {
    const Lock lock(mutex_);
    return streams_.call(stream, call,
                         call.kind == StreamCall::Kind::accept ? Handle{++last_handle_} : Handle{});
}

}  // namespace runcell::fs
