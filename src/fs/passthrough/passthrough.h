// Host trees, served as they are, each under a name in one read-only root. docs/files.md says what the
// guest sees. The members are defined by subject, in the files beside this one.
#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "base/fd.h"
#include "fs/authority.h"
#include "fs/file_system.h"
#include "fs/folder_cursor.h"
#include "fs/host_events.h"
#include "fs/passthrough/device_numbers.h"
#include "fs/passthrough/file_locks.h"
#include "fs/passthrough/host_nodes.h"
#include "fs/streams/endpoint.h"
#include "fs/streams/streams.h"

namespace runcell::fs {

class Passthrough final : public FileSystem {
public:
    static constexpr std::size_t default_node_limit = 100'000;

    enum class Coherence { within_a_second, at_once };  // When a change that cannot be watched shows.

    // `own_descriptors` is the serving process's /proc/self/fd, which must also be its working folder.
    // Its umask must be 0.
    Passthrough(Fd own_descriptors, std::size_t descriptor_budget,
                std::size_t node_limit = default_node_limit);

    // Before the first request. Without it, the guest's sockets and FIFOs are its own.
    void use_broker(Broker broker) { broker_ = std::move(broker); }

    // Any thread may call these. `root` is a folder, with whatever is mounted below it.
    void add_export(const std::string& name, Fd root, Authority authority,
                    Coherence coherence = Coherence::within_a_second);
    void grant(const std::string& name, const Authority& more);
    // Only in the mounts below the export's top that show this folder.
    void grant(const std::string& name, dev_t device, std::uint64_t inode, const Authority& more);
    void remove_export(const std::string& name);  // Returns with its descriptors closed and its locks free.

    void reset() override;
    void show_devices(bool shown) override;
    ChangeWatch* changes() override { return &changes_; }
    void act_for(NodeId id, ActingAs::Ids caller, std::optional<ActingAs>& acting) override;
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
    std::optional<std::string> get_xattr(NodeId id, const std::string& name) override;
    std::vector<std::string> list_xattrs(NodeId id) override;
    void set_xattr(NodeId id, const std::string& name, std::string_view value,
                   const XattrOptions& options) override;
    void remove_xattr(NodeId id, const std::string& name) override;

    Created create(NodeId folder, const std::optional<Name>& name, const Creation& creation,
                   int flags) override;
    Opened open(NodeId id, const OpenOptions& options) override;
    Opened open_folder(NodeId id) override;
    void flush(Handle handle, LockOwner owner) override;
    void release(Handle handle) override;

    void list(Handle handle, std::int64_t offset, const Listing& listing) override;
    std::size_t read(Handle handle, std::int64_t offset, Buffers into) override;
    std::size_t write(Handle handle, std::int64_t offset, Buffers from, const WriteOptions& options) override;
    std::size_t copy(Handle from, std::int64_t from_offset, Handle to, std::int64_t to_offset,
                     std::size_t size) override;
    void allocate(Handle handle, int mode, std::int64_t offset, std::int64_t size) override;
    std::int64_t seek(Handle handle, std::int64_t offset, int whence) override;
    void sync(Handle handle, bool data_only) override;
    void sync_mount(NodeId id) override;

    bool try_lock_file(Handle handle, short type) override;
    bool try_lock_range(Handle handle, LockOwner owner, const RangeLock& lock) override;
    RangeLock find_conflict(Handle handle, LockOwner owner, const RangeLock& lock) override;
    bool try_map(Handle handle) override;
    CacheAdvice advise(Handle handle, bool took_lock) override;
    void written_back(Handle handle) override;

    StreamAnswer open_stream(NodeId id, const Endpoint& wanted) override;
    StreamAnswer call_stream(Handle stream, const StreamCall& call) override;

    void follow(NodeId id) override;
    void unfollow(NodeId id) override;
    bool has_events() override;
    std::vector<FileEvent> take_events(const std::function<bool(const FileEvent&)>& has_room) override;

private:
    using Lock = std::unique_lock<std::mutex>;

    struct OpenFile {
        Node* node;
        Descriptor file;  // Null if the node is sealed.
        bool writable;
        bool cached;
        FolderCursor cursor;
    };

    struct Unlinking {
        Node* node = nullptr;  // Null if the guest does not know it.
        bool is_last_link = false;
    };

    class Unlocked;
    class Saving;
    class Restoring;

    Export& find_export(const std::string& name);
    void drop_nodes(const Export& tree);
    Entry enter(Node& folder, const Name& name, const struct statx& status, const Descriptor& file = {});
    Entry enter_export(const Name& name);
    void list_exports(std::int64_t offset, const Listing& listing);
    Attributes describe(Node& node, struct statx status, Descriptor file = {});
    Attributes describe_sealed(const Node& node);
    InodeNumbers& inode_numbers(const Node& node, dev_t device);
    std::uint16_t device_number(dev_t device) { return devices_ ? devices_->number_of(device) : 0; }

    bool start_watching(Node& node, Descriptor& file);
    void watch(Node& node);
    static Lifetime lifetime_of_names(const Node& folder);
    Lifetime lifetime_of_attributes(Node& node);
    bool has_no_other_writer(Node& node);
    Opened::Cache cache_policy(Node& node, int flags);

    void follow(Node& node);
    bool is_deleted(NodeId id);
    void expect_event(const Node& node, std::uint32_t mask);

    mode_t permitted_mode(const Node& folder, const Fd& parent, const Creation& creation);
    Entry enter_created(Node& folder, const Fd& parent, const Name& name);
    Unlinking prepare_to_unlink(Node& folder, const Fd& parent, const Name& name);

    Descriptor descriptor_to_change(Node& node);
    void change_mode(const Fd& file, mode_t mode);
    void clear_set_id(const Node& node, const Fd& file, bool asked);

    Descriptor reopen(const Fd& file, int flags);
    Descriptor open_contents(Node& node, int flags);
    void require_room_for_descriptor() const;
    Opened add_handle(Node& node, Descriptor file, int flags);
    OpenFile& open_file(Handle handle);
    OpenFile& host_file(Handle handle);
    OpenFile& file_to_write(Handle handle, bool asked_to_clear_set_id);
    void close(Handle handle);

    FileLocks& locks_of(Handle handle);
    RangeLocks::File file_to_lock(Handle handle);
    bool lock_file(Handle handle, short type);

    ChangeWatch changes_;
    Broker broker_;
    std::atomic<bool> has_listeners_ = false;  // For events.

    // One lock guards all that follows. Calls that move data or wait for a disk run without it.
    std::mutex mutex_;
    std::condition_variable call_ended_;
    Fd own_descriptors_;
    DescriptorBudget budget_;
    std::map<std::string, std::shared_ptr<Export>> exports_;
    HostNodes nodes_;
    std::unordered_map<Handle, OpenFile> handles_;
    std::uint64_t last_handle_ = 0;
    std::unordered_map<NodeId, FileLocks> locks_;  // Only of open files.
    HostEvents events_{changes_, [this](NodeId id) { return is_deleted(id); }};
    Streams streams_{changes_, budget_};
    std::optional<DeviceNumbers> devices_;  // If the guest heeds them.
};

}  // namespace runcell::fs
