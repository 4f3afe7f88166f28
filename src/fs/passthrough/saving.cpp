// Saving what the guest holds, and finding it again by name.
#include <algorithm>
#include <set>

#include "base/text.h"
#include "fs/passthrough/passthrough.h"
#include "fs/saved_contents.h"

namespace runcell::fs {
namespace {

struct SavedHandle {
    Handle handle{};
    std::int16_t access = O_RDONLY;
    std::uint16_t mapped = 0;  // Shared and writable, if not 0.
    bool cached = false;
    short lock = F_UNLCK;

    void persist(Archive& archive) { archive(handle, access, mapped, cached, lock); }
};

struct SavedNode {
    NodeId id{}, parent{};
    std::string name;
    std::uint16_t type = 0;
    std::uint16_t device = 0;  // 0 if the guest heeds no device numbers.
    std::uint64_t references = 0, inode = 0;
    std::int64_t cached_version = 0;
    bool lasting = false;
    std::vector<SavedHandle> handles;
    std::vector<RangeLocks::Held> locks;
    std::optional<SavedContents> contents;  // If it is an open file.

    void persist(Archive& archive) {
        archive(id, parent, name, type, device, references, inode, cached_version, lasting, handles, locks,
                contents);
    }
};

struct SavedFifo {
    Handle handle{};
    NodeId node{};
    std::int32_t access = O_RDONLY;

    void persist(Archive& archive) { archive(handle, node, access); }
    bool operator==(const SavedFifo&) const = default;
};

struct SavedClient {
    std::uint64_t last_node = 0, last_handle = 0;
    std::vector<SavedNode> nodes;  // Each after its parent.
    std::vector<NodeId> followed;
    std::vector<SavedFifo> fifos;
    bool awaits_events = false;

    void persist(Archive& archive) {
        archive(last_node, last_handle, nodes);
        archive.since(1, followed, fifos, awaits_events);
    }
};

std::string path_in(const SavedClient& client, const SavedNode& node) {
    std::string path = '/' + node.name;
    NodeId wanted = node.parent;
    for (auto above = client.nodes.rbegin(); above != client.nodes.rend(); ++above) {
        if (above->id != wanted || above->parent == NodeId::root) continue;
        path.insert(0, '/' + above->name);
        wanted = above->parent;
    }
    return path;
}

}  // namespace

class Passthrough::Saving {
public:
    Saving(Passthrough& server, const Carry& carry) : server_(server), carry_(carry) {
        for (const auto& [handle, open] : server.handles_) {
            const int access =
                open.file ? check(::fcntl(open.file->get(), F_GETFL), "read a file's flags") & O_ACCMODE
                          : O_RDONLY;
            const FileLocks& locks = server.locks_of(handle);
            handles_[open.node].push_back({handle, static_cast<std::int16_t>(access), locks.is_mapped(handle),
                                           open.cached, locks.flock_of(handle)});
        }
    }

    SavedClient run() {
        SavedClient client{server_.nodes_.last_id, server_.last_handle_};
        for (Node* node : server_.nodes_.parents_first()) {
            if (node->id == NodeId::root) continue;
            const bool has_name = is_where_last_seen(*node);
            if (!has_name) lost_.insert(node);
            if (has_name || is_open_file(*node)) client.nodes.push_back(save(*node, has_name));
        }
        client.awaits_events = server_.has_listeners_;
        client.followed = server_.events_.followed();
        for (const auto& [handle, stream] : server_.streams_.all()) {
            if (stream.kind == Streams::Kind::fifo) client.fifos.push_back(save(handle, stream));
        }
        return client;
    }

private:
    static bool is_open_file(const Node& node) {
        return node.type == S_IFREG && !node.sealed() && node.is_open();
    }

    bool is_where_last_seen(const Node& node) try {
        if (node.parent->id == NodeId::root) return true;
        if (lost_.contains(node.parent)) return false;
        const Name name(node.name);
        const auto status = examine(*server_.nodes_.descriptor(*node.parent), name);
        return status && server_.nodes_.recognize(*node.parent, name, *status) == &node;
    } catch (const SystemError& error) {
        if (error.code() != ESTALE) throw;
        return false;
    }

    SavedFifo save(Handle handle, const Streams::Stream& fifo) {
        const Node& node = server_.nodes_.get(fifo.node);
        if (lost_.contains(&node)) fail("the open FIFO {} has been moved or deleted", printable(node.name));
        if (server_.streams_.call(handle, {StreamCall::Kind::count_unread}, {}).value > 0)
            fail("the FIFO {} holds unread data, which is the host's", printable(node.name));
        return {handle, fifo.node,
                check(::fcntl(fifo.file->get(), F_GETFL), "read a file's flags") & O_ACCMODE};
    }

    SavedNode save(Node& node, bool has_name) {
        const Node* parent = node.parent;
        while (lost_.contains(parent)) parent = parent->parent;
        const dev_t device = node.identity.device;
        SavedNode saved{.id = node.id,
                        .parent = parent->id,
                        .name = node.name,
                        .type = static_cast<std::uint16_t>(node.type),
                        .device = server_.device_number(device),
                        .references = node.references,
                        .inode = server_.inode_numbers(node, device).translate(device, node.identity.inode),
                        .cached_version = node.cached_version,
                        .lasting = node.lasting,
                        .handles = handles_[&node]};
        if (!is_open_file(node)) return saved;
        saved.locks = server_.locks_[node.id].ranges().held();
        const Fd& file = *node.open_files.front();
        saved.contents = SavedContents::of(examine(file), has_name);
        const auto open = [&] { return server_.reopen(file, O_RDONLY); };
        has_name ? saved.contents->take_fingerprint(open) : carry_(*open());
        return saved;
    }

    Passthrough& server_;
    const Carry& carry_;
    std::map<const Node*, std::vector<SavedHandle>> handles_;
    std::set<const Node*> lost_;
};

// What is no longer there is left out unless it is open. The guest then gets ESTALE, and looks again.
class Passthrough::Restoring {
public:
    Restoring(Passthrough& server, const Carry& carry)
        : server_(server), nodes_(server.nodes_), carry_(carry) {}

    void run(const SavedClient& client) {
        server_.devices_.reset();
        for (const SavedNode& saved : client.nodes) {
            if (saved.id <= NodeId::root || saved.id > NodeId{client.last_node} ||
                restored_.contains(saved.id))
                fail("malformed data: a node's number");
            try {
                restore(saved);
            } catch (const std::runtime_error& error) {
                fail("the open file {}: {}", printable(path_in(client, saved)), error.what());
            }
        }
        restore_numbers(client);
        for (const NodeId id : client.followed) {
            if (restored_.contains(id)) within("an inotify watch", [&] { server_.follow(nodes_.get(id)); });
        }
        server_.events_.report_overflow();  // The files may have changed while nobody watched.
        for (const SavedFifo& fifo : client.fifos) within("an open FIFO", [&] { open(fifo); });
        server_.has_listeners_ = client.awaits_events;
        if (client.awaits_events) server_.streams_.wake_all();  // The sockets are gone.
        nodes_.last_id = client.last_node;
        server_.last_handle_ = client.last_handle;
        // Each has had one reference so far, which kept it for its children.
        for (const SavedNode& saved : client.nodes) {
            if (restored_.contains(saved.id) && saved.references == 0) nodes_.forget(saved.id, 1);
        }
    }

private:
    void restore(const SavedNode& saved) {
        nodes_.last_id = static_cast<std::uint64_t>(saved.id) - 1;
        Node* node = find(saved);
        if (node != nullptr && (node->id != saved.id || node->type != saved.type)) {
            nodes_.forget(node->id, 1);
            node = nullptr;
        }
        if (node == nullptr && saved.contents) fail("it is no longer there");
        if (node == nullptr) return;

        restored_.insert(saved.id);
        node->references = std::max<std::uint64_t>(saved.references, 1);
        node->cached_version = saved.cached_version;
        node->lasting = saved.lasting;
        if (saved.contents && saved.contents->has_name) {
            const Descriptor file = nodes_.descriptor(*node);
            const struct statx status = examine(*file);
            saved.contents->check_unchanged(status);
            saved.contents->check_fingerprint(status, [&] { return server_.reopen(*file, O_RDONLY); });
        }
        for (const SavedHandle& handle : saved.handles) open(*node, handle);
        for (const RangeLocks::Held& lock : saved.locks) {
            if (lock.range.first < 0 || lock.range.last < lock.range.first) fail("malformed data: a lock");
            if (!server_.locks_of(lock.handle)
                     .try_lock_range(server_.file_to_lock(lock.handle), lock.owner, lock.range))
                fail("another process has locked it");
        }
        for (const SavedHandle& handle : saved.handles) {
            if (handle.mapped != 0 &&
                !server_.locks_of(handle.handle).try_map(server_.file_to_lock(handle.handle)))
                fail("another process has locked it");
        }
    }

    // Databases take other numbers to mean that their file has been replaced.
    void restore_numbers(const SavedClient& client) {
        if (!client.nodes.empty() && client.nodes.front().device != 0) server_.devices_.emplace();
        for (const SavedNode& saved : client.nodes) {
            if (!restored_.contains(saved.id)) continue;
            const Node& node = nodes_.get(saved.id);
            const dev_t device = node.identity.device;
            if (server_.devices_) server_.devices_->suggest(device, saved.device);
            if (!saved.handles.empty())
                server_.inode_numbers(node, device).renumber(device, node.identity.inode, saved.inode);
        }
    }

    Node* find(const SavedNode& saved) {
        if (saved.parent == NodeId::root)
            return &nodes_.get(server_.enter_export(Name(server_.exports_.begin()->first)).node);
        if (!restored_.contains(saved.parent)) return nullptr;
        Node& folder = nodes_.get(saved.parent);
        if (folder.sealed() || folder.type != S_IFDIR) return nullptr;
        const Descriptor parent = nodes_.descriptor(folder);
        const Name name(saved.name);
        if (!saved.contents || saved.contents->has_name) {
            const auto status = examine(*parent, name);
            return status ? &nodes_.get(server_.enter(folder, name, *status).node) : nullptr;
        }
        Descriptor copy = server_.budget_.adopt(saved.contents->recreate(*parent, carry_));
        Node& node = nodes_.get(server_.enter(folder, name, examine(*copy)).node);
        node.path.fill(server_.budget_, std::move(copy));
        return &node;
    }

    void open(const SavedFifo& saved) {
        if (!restored_.contains(saved.node) || nodes_.get(saved.node).type != S_IFIFO)
            fail("it is no longer there");
        Node& node = nodes_.get(saved.node);
        const Descriptor path = nodes_.descriptor(node);
        const Descriptor reader =
            server_.reopen(*path, O_RDONLY | O_NONBLOCK);  // Or it would admit no writer.
        server_.streams_.add(saved.handle, {server_.reopen(*path, (saved.access & O_ACCMODE) | O_NONBLOCK),
                                            Streams::Kind::fifo, node.id, node.identity.tree});
    }

    void open(Node& node, const SavedHandle& saved) {
        if ((node.type != S_IFREG && node.type != S_IFDIR) || server_.handles_.contains(saved.handle))
            fail("malformed data: a handle");
        const int flags = node.type == S_IFDIR ? O_RDONLY | O_DIRECTORY : saved.access & O_ACCMODE;
        Descriptor file = node.sealed() ? nullptr : server_.open_contents(node, flags);
        node.open_files.push_back(file);
        const bool writable = file && (flags & O_ACCMODE) != O_RDONLY;
        if (writable) ++node.writers;
        server_.handles_[saved.handle] = {&node, std::move(file), writable, saved.cached};
        if (saved.lock != F_UNLCK && !server_.lock_file(saved.handle, saved.lock))
            fail("another process has locked it");
    }

    Passthrough& server_;
    HostNodes& nodes_;
    const Carry& carry_;
    std::set<NodeId> restored_;
};

std::string Passthrough::save(const Carry& carry) {
    const Lock lock(mutex_);
    if (exports_.size() != 1) fail("only a guest with one export can be saved");
    return encode(Saving(*this, carry).run());
}

void Passthrough::restore(std::string_view saved, const Carry& carry) {
    const Lock lock(mutex_);
    if (exports_.size() != 1) fail("only a guest with one export can be restored");
    Restoring(*this, carry).run(decode<SavedClient>(saved));
}

}  // namespace runcell::fs
