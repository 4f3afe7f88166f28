// Open files and their data.
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "fs/passthrough/passthrough.h"

namespace runcell::fs {
namespace {

constexpr std::size_t handle_limit = 1 << 20;

}  // namespace

// Lends a descriptor to a call that may take long, and gives up the lock meanwhile. The handle and
// its node may be gone at any time after that; the export waits.
class Passthrough::Unlocked {
public:
    Unlocked(Passthrough& owner, Lock& lock, const Node& node, Descriptor file, Descriptor second = {})
        : owner_(owner),
          lock_(lock),
          tree_(node.mount->tree),
          file_(std::move(file)),
          second_(std::move(second)) {
        ++tree_->calls_in_progress;
        lock_.unlock();
    }
    Unlocked(const Unlocked&) = delete;
    Unlocked& operator=(const Unlocked&) = delete;

    ~Unlocked() {
        file_.reset();
        second_.reset();
        lock_.lock();
        if (--tree_->calls_in_progress == 0) owner_.call_ended_.notify_all();
    }

    int fd() const { return file_->get(); }
    int second_fd() const { return second_->get(); }

private:
    Passthrough& owner_;
    Lock& lock_;
    std::shared_ptr<Export> tree_;
    Descriptor file_, second_;
};

// Only for a regular file or a folder: to open anything else is to talk to what is behind it.
Descriptor Passthrough::reopen(const Fd& file, int flags) {
    return budget_.open(own_descriptors_, own_name(file).c_str(), flags);
}

void Passthrough::require_room_for_descriptor() const {
    if (!budget_.can_hold_another()) refuse(ENFILE);
}

// Every process keeps its program and libraries open, so readers share a descriptor.
Descriptor Passthrough::open_contents(Node& node, int flags) {
    const bool shares = flags == O_RDONLY && (node.mount->cached || node.is_watched());
    if (Descriptor reader = shares ? node.shared_reader.lock() : nullptr) return reader;
    require_room_for_descriptor();
    Descriptor file = reopen(*nodes_.descriptor(node), flags);
    if (shares) node.shared_reader = file;
    return file;
}

Opened Passthrough::add_handle(Node& node, Descriptor file, int flags) {
    if (handles_.size() >= handle_limit) refuse(ENFILE);
    const Handle handle{++last_handle_};
    const bool writable = (flags & O_ACCMODE) != O_RDONLY;
    if (writable) ++node.writers;
    node.open_files.push_back(file);
    const Opened::Cache cache = cache_policy(node, flags);
    handles_.emplace(handle, OpenFile{&node, std::move(file), writable, cache != Opened::Cache::bypass});
    const bool is_reusable = !writable && node.is_watched() && cache != Opened::Cache::bypass &&
                             has_room_for_spare(handles_.size(), budget_.limit());
    return {handle, cache, writable && node.mount->backing == Backing::other, is_reusable};
}

Opened Passthrough::open(NodeId id, const OpenOptions& options) {
    const Lock lock(mutex_);
    Node& node = nodes_.get(id);
    if (node.type != S_IFREG) refuse(node.type == S_IFDIR ? EISDIR : EPERM);
    const int flags = options.flags & (O_ACCMODE | O_TRUNC);
    if (node.sealed() && flags == O_RDONLY) return add_handle(node, nullptr, flags);

    watch(node);
    if ((flags & O_ACCMODE) == O_RDWR && node.is_watched())
        has_no_other_writer(node);  // While it can be known.
    Descriptor file = open_contents(node, flags);
    if ((flags & O_TRUNC) != 0) {
        clear_set_id(node, *file, options.clear_set_id);
        expect_event(node, IN_MODIFY);
    }
    return add_handle(node, std::move(file), flags);
}

Opened Passthrough::open_folder(NodeId id) {
    const Lock lock(mutex_);
    Node& node = nodes_.get(id);
    if (node.type != S_IFDIR) refuse(ENOTDIR);
    if (node.sealed()) return add_handle(node, nullptr, O_RDONLY);
    return add_handle(node, open_contents(node, O_RDONLY | O_DIRECTORY), O_RDONLY);
}

Passthrough::OpenFile& Passthrough::open_file(Handle handle) {
    const auto found = handles_.find(handle);
    if (found == handles_.end()) refuse(EBADF);
    return found->second;
}

Passthrough::OpenFile& Passthrough::host_file(Handle handle) {
    OpenFile& open = open_file(handle);
    if (!open.file || open.node->type != S_IFREG) refuse(EINVAL);
    return open;
}

Passthrough::OpenFile& Passthrough::file_to_write(Handle handle, bool asked_to_clear_set_id) {
    OpenFile& open = host_file(handle);
    if (!open.writable) refuse(EBADF);
    watch(*open.node);  // Or the write would seem to be through another node of the same file.
    clear_set_id(*open.node, *open.file, asked_to_clear_set_id);
    expect_event(*open.node, IN_MODIFY);
    return open;
}

void Passthrough::flush(Handle handle, LockOwner owner) {
    const Lock lock(mutex_);
    const OpenFile& open = open_file(handle);
    if (const auto locks = locks_.find(open.node->id); locks != locks_.end())
        locks->second.ranges().release(owner);
    // Network file systems report a failed write when a descriptor is closed.
    if (open.writable) check(::close(duplicate(open.file->get()).release()), "close");
}

void Passthrough::release(Handle handle) {
    const Lock lock(mutex_);
    close(handle);
}

void Passthrough::close(Handle handle) {
    const OpenFile& open = open_file(handle);
    Node& node = *open.node;
    if (const auto locks = locks_.find(node.id); locks != locks_.end()) locks->second.release(handle);
    std::swap(*std::find(node.open_files.rbegin(), node.open_files.rend(), open.file),
              node.open_files.back());
    node.open_files.pop_back();
    if (open.writable) {
        --node.writers;
        expect_event(node, IN_CLOSE_WRITE);
    }
    if (!node.is_open()) locks_.erase(node.id);
    if (!node.is_open() && node.watch) changes_.end_guard(*node.watch, *open.file, Writers::unknown);
    handles_.erase(handle);
    nodes_.drop_if_unused(node);
}

std::size_t Passthrough::read(Handle handle, std::int64_t offset, Buffers into) {
    Lock lock(mutex_);
    const OpenFile& open = open_file(handle);
    if (!open.file) return 0;
    const Unlocked file(*this, lock, *open.node, open.file);
    const int count = static_cast<int>(into.size());
    return check(uninterrupted([&] { return ::preadv(file.fd(), into.data(), count, offset); }), "read");
}

std::size_t Passthrough::write(Handle handle, std::int64_t offset, Buffers from,
                               const WriteOptions& options) {
    Lock lock(mutex_);
    const OpenFile& open = file_to_write(handle, options.clear_set_id);
    // The host finds the end of the file, since others may be appending too.
    int flags = options.append ? RWF_APPEND : 0;
    // After a write through its cache, the guest asks for the sync itself.
    if (options.sync_data && !open.cached) flags |= options.sync_all ? RWF_SYNC : RWF_DSYNC;
    const Unlocked file(*this, lock, *open.node, open.file);
    const int count = static_cast<int>(from.size());
    return check(uninterrupted([&] { return ::pwritev2(file.fd(), from.data(), count, offset, flags); }),
                 "write");
}

std::size_t Passthrough::copy(Handle from, std::int64_t from_offset, Handle to, std::int64_t to_offset,
                              std::size_t size) {
    Lock lock(mutex_);
    const OpenFile& source = host_file(from);
    const OpenFile& target = file_to_write(to, false);
    if (source.node->identity.tree != target.node->identity.tree) refuse(EXDEV);
    const Unlocked files(*this, lock, *source.node, source.file, target.file);
    return check(::copy_file_range(files.fd(), &from_offset, files.second_fd(), &to_offset, size, 0), "copy");
}

void Passthrough::allocate(Handle handle, int mode, std::int64_t offset, std::int64_t size) {
    Lock lock(mutex_);
    const OpenFile& open = file_to_write(handle, false);
    const Unlocked file(*this, lock, *open.node, open.file);
    check(uninterrupted([&] { return ::fallocate(file.fd(), mode, offset, size); }), "allocate");
}

std::int64_t Passthrough::seek(Handle handle, std::int64_t offset, int whence) {
    const Lock lock(mutex_);
    return check(::lseek(host_file(handle).file->get(), offset, whence), "seek");
}

void Passthrough::sync(Handle handle, bool data_only) {
    Lock lock(mutex_);
    const OpenFile& open = open_file(handle);
    if (!open.file) return;
    const Unlocked file(*this, lock, *open.node, open.file);
    check(data_only ? ::fdatasync(file.fd()) : ::fsync(file.fd()), "sync");
}

void Passthrough::sync_mount(NodeId id) {
    Lock lock(mutex_);
    const Node& root = nodes_.get(id);
    if (root.type != S_IFDIR) refuse(ENOTDIR);
    if (root.sealed()) return;

    const auto sync_with = [&](NodeId which, int (*call)(int)) {
        Node& node = nodes_.get(which);
        Descriptor readable = reopen(*nodes_.descriptor(node), O_RDONLY);
        const Unlocked file(*this, lock, node, std::move(readable));
        check(call(file.fd()), "sync");
    };
    // To the guest, a file that is mounted by itself is part of the mount around it.
    std::vector<NodeId> files;
    for (const auto& [file, node] : nodes_.all()) {
        if (node.type != S_IFREG || node.sealed() || node.references == 0) continue;
        if (node.is_mount_root() && node.parent->mount == root.mount) files.push_back(file);
    }
    sync_with(id, ::syncfs);
    for (const NodeId file : files) sync_with(file, ::fsync);
}

}  // namespace runcell::fs
