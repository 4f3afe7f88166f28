// A stage as a file system: its layers, by node and handle. docs/staging.md says what a workload sees.
// The members are defined by subject, in the files beside this one.
#pragma once

#include <mutex>
#include <unordered_map>

#include "fs/descriptor_budget.h"
#include "fs/host_events.h"
#include "fs/node_table.h"
#include "fs/stage/layers.h"

namespace runcell::fs {

class Staged final : public FileSystem {
public:
    static constexpr std::size_t default_node_limit = 200'000;  // Of files, and again of folders.

    // The process's umask must be 0.
    Staged(StageFolders folders, std::size_t open_limit, std::size_t node_limit = default_node_limit);

    void reset() override;
    void share_watch(ChangeWatch& changes, std::uint64_t tag) override;
    std::string save(const Carry& carry) override;
    void restore(std::string_view saved, const Carry& carry) override;

    Entry lookup(NodeId folder, const Name& name) override;
    void forget(NodeId id, std::uint64_t references) override;
    std::string read_link(NodeId id) override;
    struct statfs usage(NodeId id) override;

    Entry make_node(NodeId folder, const Name& name, const Creation& creation, dev_t device) override;
    Entry make_symlink(NodeId folder, const Name& name, const Creation& creation,
                       const std::string& target) override;
    Entry link(NodeId id, NodeId folder, const Name& name) override;
    void remove(NodeId folder, const Name& name, bool is_folder) override;
    void rename(NodeId from, const Name& old_name, NodeId to, const Name& new_name, unsigned flags) override;

    Attributes attributes(NodeId id) override;
    Attributes change(NodeId id, const Changes& changes) override;
    std::optional<std::string> get_xattr(NodeId, const std::string&) override { return std::nullopt; }
    std::vector<std::string> list_xattrs(NodeId) override { return {}; }
    void set_xattr(NodeId, const std::string&, std::string_view, const XattrOptions&) override {
        refuse(EOPNOTSUPP);
    }
    void remove_xattr(NodeId, const std::string&) override { refuse(ENODATA); }

    Created create(NodeId folder, const std::optional<Name>& name, const Creation& creation,
                   int flags) override;
    Opened open(NodeId id, const OpenOptions& options) override;
    Opened open_folder(NodeId id) override;
    void flush(Handle, LockOwner) override {}
    void release(Handle handle) override;

    void list(Handle handle, std::int64_t offset, const Listing& listing) override;
    std::size_t read(Handle handle, std::int64_t offset, Buffers into) override;
    std::size_t write(Handle handle, std::int64_t offset, Buffers from, const WriteOptions& options) override;
    std::size_t copy(Handle, std::int64_t, Handle, std::int64_t, std::size_t) override { refuse(EOPNOTSUPP); }
    void allocate(Handle handle, int mode, std::int64_t offset, std::int64_t size) override;
    std::int64_t seek(Handle handle, std::int64_t offset, int whence) override;
    void sync(Handle handle, bool data_only) override;
    void sync_mount(NodeId id) override;

    // A stage has one client, whose kernel settles POSIX locks by itself.
    bool try_lock_file(Handle handle, short type) override;
    bool try_lock_range(Handle, LockOwner, const RangeLock&) override { return true; }
    RangeLock find_conflict(Handle, LockOwner, const RangeLock&) override { return {}; }

    void follow(NodeId id) override;
    void unfollow(NodeId id) override;
    bool has_events() override;
    std::vector<FileEvent> take_events(const std::function<bool(const FileEvent&)>& has_room) override;

private:
    using Lock = std::unique_lock<std::mutex>;

    // A node is known by its place. One that the stage has given several names is known by its inode alone.
    struct Identity {
        NodeId folder = NodeId::none;
        std::string name;
        std::uint64_t inode = 0;

        bool operator==(const Identity&) const = default;
        std::size_t hash() const {
            return std::hash<std::string>()(name) ^ static_cast<std::size_t>(folder) ^ inode;
        }
    };

    struct Item {
        std::string name;
        std::uint8_t type = 0;

        void persist(Archive& archive) { archive(name, type); }
    };

    // Which file of the lower tree a node shows, or lies over. Zeros if there is none.
    struct Origin {
        std::uint64_t inode = 0;
        std::int64_t birth = 0;

        static Origin of(const struct statx& status);
        bool operator==(const Origin&) const = default;
    };

    struct Node : NodeBase<Node> {
        bool is_open() const { return !handles.empty(); }
        bool may_shed() const { return id != NodeId::root && !is_followed; }
        bool has_name() const { return parent != nullptr || id == NodeId::root; }
        bool is_watched() const { return watch && watch->is_marked; }
        bool is_linked() const { return identity.inode != 0; }

        Identity identity;
        std::vector<Identity> other_places;  // If it is linked: some, for when it loses its present name.
        std::uint32_t links = 0;             // If it is linked: as last seen.
        std::uint64_t inode = 0;             // As first seen, so that a copy does not change it.
        std::map<Handle, short> handles;     // Each with its whole-file lock.
        Descriptor contents;    // For all of them, so that a reader follows the file when it is copied.
        bool is_upper = false;  // Of the contents.
        std::int64_t changed = 0, cached_version = -1;
        // Of a folder: the names that it has been seen to have. An offset is an index, and is good for any
        // handle.
        std::vector<Item> items;
        bool is_followed = false;
        Origin origin;
        Backing backing = Backing::other;  // Of the origin.
        std::shared_ptr<ChangeWatch::Subject> watch;
    };

    struct OpenFile {
        Node* node;
        bool writable;
    };

    struct SavedNode;

    static std::string path_of(const Node& node);
    std::string path_in(NodeId folder, const Name& name);
    Entry enter(Node& folder, const std::string& name, const Layers::Found& found, Lifetime lifetime);
    Entry enter_created(NodeId folder, const Name& name, const Fd& parent, const Creation& creation);
    Entry enter_created(NodeId folder, const Name& name, const Layers::Found& found);
    Attributes describe(Node& node, const Fd& file, struct statx status, bool is_upper);
    Attributes describe(Node& node);
    Node* find_linked(const Layers::Found& found);
    void note_links(Node& node, const Layers::Found& found);
    NodeId node_at(NodeId folder, const Name& name);
    void give_name(NodeId id, Node& folder, const std::string& name);
    void take_name(NodeId id, const Identity& place);
    void remove_name(NodeId id, const Identity& place);

    static bool is_replaced(const Node& node, const Layers::Found& found);
    Layers::Found find_again(const Node& node);
    bool is_watching() const { return changes_ != nullptr && changes_->is_active(); }
    void note_change(const Node& node, ChangeTable::Part part);
    bool start_watching(Node& node, const Fd& file, const struct statx& status);
    bool watch_folder(Node& folder, bool may_be_replaced = false);
    bool has_no_other_writer(Node& node);
    Lifetime lifetime_of_names(Node& folder);
    Opened::Cache cache_policy(Node& node, int flags);

    void follow(Node& node);
    bool is_deleted(NodeId id);
    bool concerns_client(const FileEvent& event);

    void list_items(Node& folder, const std::string& path);
    void drop_idle_items();
    void drop_items(Node& folder);

    void follow_copies(NodeId moved);
    void copy_up(Node& node, bool with_contents = true);
    Opened add_handle(Node& node, int flags);
    OpenFile& open_file(Handle handle);
    const Fd& contents_of(Handle handle, bool to_write);
    void require_room_for_handle() const;

    SavedNode save(const Node& node, const Carry& carry);
    void reopen(Node& node, const SavedNode& saved, const Carry& carry);

    std::mutex mutex_;
    Layers layers_;
    const std::size_t open_limit_;
    NodeTable<Node> nodes_;
    std::unordered_map<Handle, OpenFile> handles_;  // Their numbers are drawn from the nodes' ids.
    std::size_t listed_items_ = 0,
                kept_items_ = 0;  // Since idle ones were last dropped, and what was left then.
    ChangeWatch* changes_ = nullptr;
    std::uint64_t tag_ = 0;
    std::optional<HostEvents> events_;
    std::atomic<bool> has_followers_ = false;
};

}  // namespace runcell::fs
