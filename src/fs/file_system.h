// A tree of files, as the kernel's FUSE client sees one but typed and free of any wire format.
//
// A failure is a SystemError, whose code the workload gets. What happens all the time is a value
// instead: a name that is not there, an attribute that is not set, a lock that is taken.
// Calls may come from several threads, and ids and handles may be forged.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/uio.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "fs/acting_as.h"

namespace runcell::fs {

enum class NodeId : std::uint64_t { none, root };
enum class Handle : std::uint64_t {};
enum class LockOwner : std::uint64_t {};

using Buffers = std::span<const iovec>;
using Lifetime = std::chrono::milliseconds;  // How long the client may trust an answer.

[[noreturn]] void refuse(int error);

// One step of a path, which can lead only down: not empty, "." or "..", and with no slash or NUL.
class Name {
public:
    explicit Name(std::string text);
    const std::string& text() const { return text_; }
    const char* c_str() const { return text_.c_str(); }

private:
    std::string text_;
};

struct Attributes {
    struct statx status {};
    bool starts_mount = false;  // A folder that is the top of a mount.
    Lifetime lifetime{};
    std::uint16_t device = 0;  // With the inode number, it identifies the file. 0 means its mount's.
    long restrictions = 0;     // Of the mount that it starts: ST_NOSUID, ST_NODEV and ST_NOEXEC.
};

// Each entry that has a node counts as one reference to it, until forget().
struct Entry {
    NodeId node = NodeId::none;  // None says that there is no such name.
    Lifetime lifetime{};
    Attributes attributes;
};

struct Creation {
    std::uint32_t uid = 0, gid = 0;
    std::uint32_t mode = 0;   // With the file's type.
    std::uint32_t umask = 0;  // Applies unless the folder has a default ACL.
};

struct Changes {
    std::optional<std::uint32_t> mode, uid, gid;
    std::optional<std::int64_t> size;
    std::optional<timespec> accessed, modified;  // May be UTIME_NOW.
    bool clear_set_id = false;
};

struct OpenOptions {
    int flags = O_RDONLY;
    bool clear_set_id = false;  // When truncating.
};

struct Opened {
    enum class Cache { bypass, refill, keep, keep_listing };

    Handle handle{};
    Cache cache = Cache::bypass;  // What to do with cached contents.
    bool wants_flush = false;
    bool is_reusable = false;  // Once it is closed, the client may keep it a while for the next reader.
};

// The handles that a client keeps for reuse must not crowd out those that it needs.
inline bool has_room_for_spare(std::size_t handles, std::size_t descriptors) {
    return descriptors >= 1024 && handles < std::min<std::size_t>(descriptors / 8, 8192);
}

// Of a file whose ctime is `changed`. The client itself notices a new size or mtime; this also catches a
// change that kept both.
Opened::Cache keep_if_unchanged(std::int64_t changed, std::int64_t& cached_version);

struct Created {
    Entry entry;
    Opened opened;
};

struct WriteOptions {
    bool append = false;
    bool clear_set_id = false;
    bool sync_data = false;
    bool sync_all = false;
};

struct XattrOptions {
    int flags = 0;  // XATTR_CREATE or XATTR_REPLACE.
    bool clear_set_gid = false;
};

struct RangeLock {
    short type = F_UNLCK;
    std::int64_t first = 0, last = INT64_MAX;
};

// What the client must do about its cache, now that its locks on a file have changed.
struct CacheAdvice {
    bool stale_folder = false;      // The names beside the file.
    bool stale_file = false;        // Its contents and attributes.
    bool stale_everything = false;  // All names and attributes.
    bool write_back = false;        // The file's dirty pages, and then say so.
};

struct FolderItem {
    std::string_view name;
    std::uint64_t inode = 0;
    std::uint8_t type = 0;  // DT_REG and so on.
    std::int64_t next_offset = 0;
    Entry entry;  // Has a node only where that was asked for and is worth caching.
};

// As inotify has it. With no mask, it says that a stream may be ready: the one whose handle is in `node`, or
// any if that is none.
struct FileEvent {
    NodeId node = NodeId::none;
    std::uint32_t mask = 0, cookie = 0;
    std::string name;
};

struct StreamCall {
    enum class Kind : std::uint32_t {
        close,
        send,
        receive,
        peek,
        poll,
        count_unread,
        accept,
        shut_down,
        find_writer
    };

    Kind kind{};
    int how = 0;  // To shut down.
    Buffers data;
};

struct StreamAnswer {
    std::uint64_t value = 0;  // A new handle, the events, or a count of bytes: of a message, all that it had.
    std::uint32_t uid = 0, gid = 0;  // The peer's, or the sender's.
    std::uint32_t flags = 0;         // MSG_TRUNC and MSG_CTRUNC.
    std::uint32_t padding = 0;
};

struct Listing {
    bool with_entries = false;
    std::function<bool(std::string_view name)> has_room;
    std::function<void(const FolderItem&)> add;
};

// Called for each open file that has lost its name, in the same order both times. On saving it takes the
// contents from the file, and on restoring it puts them into an empty one.
using Carry = std::function<void(const Fd& file)>;

class ChangeWatch;
struct Endpoint;

class FileSystem {
public:
    virtual ~FileSystem() = default;

    virtual void reset() = 0;  // The client is gone, with all its nodes, handles and locks.
    virtual void show_devices(bool /*shown*/) {}  // Whether the client heeds Attributes::device.
    virtual ChangeWatch* changes() { return nullptr; }
    // For one that is served beside another, with `tag` added to the ids of its nodes.
    virtual void share_watch(ChangeWatch& /*changes*/, std::uint64_t /*tag*/) {}

    // Where another machine checks permissions, the request that follows must be made as its caller.
    virtual void act_for(NodeId /*id*/, ActingAs::Ids /*caller*/, std::optional<ActingAs>& /*acting*/) {}

    // The client's nodes, handles and locks, by name: a stored format. They are restored into a server that
    // has had no client yet, over the same tree or a copy of it.
    virtual std::string save(const Carry& carry) = 0;
    virtual void restore(std::string_view saved, const Carry& carry) = 0;

    virtual Entry lookup(NodeId folder, const Name& name) = 0;
    virtual void forget(NodeId id, std::uint64_t references) = 0;
    virtual std::string read_link(NodeId id) = 0;
    virtual struct statfs usage(NodeId id) = 0;

    virtual Entry make_node(NodeId folder, const Name& name, const Creation& creation, dev_t device) = 0;
    virtual Entry make_symlink(NodeId folder, const Name& name, const Creation& creation,
                               const std::string& target) = 0;
    virtual Entry link(NodeId id, NodeId folder, const Name& name) = 0;
    virtual void remove(NodeId folder, const Name& name, bool is_folder) = 0;
    virtual void rename(NodeId from, const Name& old_name, NodeId to, const Name& new_name,
                        unsigned flags) = 0;

    virtual Attributes attributes(NodeId id) = 0;
    virtual Attributes change(NodeId id, const Changes& changes) = 0;
    virtual std::optional<std::string> get_xattr(NodeId id, const std::string& name) = 0;
    virtual std::vector<std::string> list_xattrs(NodeId id) = 0;
    virtual void set_xattr(NodeId id, const std::string& name, std::string_view value,
                           const XattrOptions& options) = 0;
    virtual void remove_xattr(NodeId id, const std::string& name) = 0;

    // With no name, the file is as O_TMPFILE makes it.
    virtual Created create(NodeId folder, const std::optional<Name>& name, const Creation& creation,
                           int flags) = 0;
    virtual Opened open(NodeId id, const OpenOptions& options) = 0;
    virtual Opened open_folder(NodeId id) = 0;
    virtual void flush(Handle handle, LockOwner owner) = 0;  // A process closed one descriptor.
    virtual void release(Handle handle) = 0;                 // The last one is closed.

    virtual void list(Handle handle, std::int64_t offset, const Listing& listing) = 0;
    virtual std::size_t read(Handle handle, std::int64_t offset, Buffers into) = 0;
    virtual std::size_t write(Handle handle, std::int64_t offset, Buffers from,
                              const WriteOptions& options) = 0;
    virtual std::size_t copy(Handle from, std::int64_t from_offset, Handle to, std::int64_t to_offset,
                             std::size_t size) = 0;
    virtual void allocate(Handle handle, int mode, std::int64_t offset, std::int64_t size) = 0;
    virtual std::int64_t seek(Handle handle, std::int64_t offset, int whence) = 0;
    virtual void sync(Handle handle, bool data_only) = 0;
    virtual void sync_mount(NodeId id) = 0;

    // None of these waits. The type of a whole-file lock is F_RDLCK, F_WRLCK or F_UNLCK too.
    virtual bool try_lock_file(Handle handle, short type) = 0;
    virtual bool try_lock_range(Handle handle, LockOwner owner, const RangeLock& lock) = 0;
    virtual RangeLock find_conflict(Handle handle, LockOwner owner, const RangeLock& lock) = 0;

    // These matter only where others lock the same files. The client calls try_map before it makes a
    // writable shared mapping, and is advised after that and after each change to its locks.
    virtual bool try_map(Handle /*handle*/) { return true; }
    virtual CacheAdvice advise(Handle /*handle*/, bool /*took_lock*/) { return {}; }
    virtual void written_back(Handle /*handle*/) {}

    // The host's sockets and FIFOs. EOPNOTSUPP tells the client to keep one to itself.
    virtual StreamAnswer open_stream(NodeId /*id*/, const Endpoint& /*wanted*/) { refuse(EOPNOTSUPP); }
    virtual StreamAnswer call_stream(Handle /*stream*/, const StreamCall& /*call*/) { refuse(EBADF); }

    // For the client's inotify watches, of which these two count a node's. `has_events` is to be called
    // before each reply, and whenever the watch's alarm is readable.
    virtual void follow(NodeId /*id*/) {}
    virtual void unfollow(NodeId /*id*/) {}
    virtual bool has_events() { return false; }
    virtual std::vector<FileEvent> take_events(const std::function<bool(const FileEvent&)>& /*has_room*/) {
        return {};
    }
};

}  // namespace runcell::fs
