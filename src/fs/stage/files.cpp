// A stage's open files, and changes to files in place.
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/path.h"
#include "fs/stage/staged.h"
#include "fs/status.h"

namespace runcell::fs {
namespace {

void clear_set_id(const Fd& file) {
    const mode_t mode = examine(file).stx_mode;
    const mode_t cleared = mode & ~((mode & S_IXGRP) != 0 ? S_ISUID | S_ISGID : S_ISUID);
    if (cleared != mode) check(::fchmod(file.get(), cleared & ALLPERMS), "change a mode");
}

}  // namespace

void Staged::copy_up(Node& node, bool with_contents) {
    if (node.contents && node.is_upper) return;
    layers_.copy_up(path_of(node), with_contents);
    if (node.type != S_IFDIR && node.watch) {
        // The client knows nothing of the copy, whose links and times are its own.
        note_change(node, ChangeTable::names_and_attributes);
        if (node.contents) changes_->end_guard(*node.watch, *node.contents, Writers::unknown);
        node.watch.reset();
    }
    if (!node.contents) return;
    node.contents = std::make_shared<Fd>(layers_.open(path_of(node), true));
    node.is_upper = true;
}

Attributes Staged::change(NodeId id, const Changes& changes) {
    const Lock lock(mutex_);
    Node& node = nodes_.get(id);
    if (changes.size && node.type != S_IFREG) refuse(node.type == S_IFDIR ? EISDIR : EINVAL);
    if (changes.mode && node.type == S_IFLNK) refuse(EOPNOTSUPP);
    copy_up(node, changes.size != 0);
    if (changes.size) {
        const Descriptor file =
            node.contents ? node.contents : std::make_shared<Fd>(layers_.open(path_of(node), true));
        check(::ftruncate(file->get(), *changes.size), "truncate");
    }

    const Fd parent = node.contents ? Fd() : layers_.upper().open_folder(parent_path(path_of(node)));
    const int place = node.contents ? node.contents->get() : parent.get();
    const char* name = node.contents ? "" : id == NodeId::root ? "." : node.name.c_str();
    constexpr int itself = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW;
    if (changes.uid || changes.gid || changes.clear_set_id)  // Even a change to no other owner clears them.
        check(::fchownat(place, name, changes.uid.value_or(-1), changes.gid.value_or(-1), itself),
              "change an owner");
    if (changes.mode) {
        if (!node.contents && S_ISLNK(layers_.get(path_of(node)).status.stx_mode)) refuse(ESTALE);
        check(node.contents ? ::fchmod(place, *changes.mode) : ::fchmodat(place, name, *changes.mode, 0),
              "change a mode");
    }
    if (changes.accessed || changes.modified) {
        constexpr timespec omit{0, UTIME_OMIT};
        const timespec times[] = {changes.accessed.value_or(omit), changes.modified.value_or(omit)};
        check(::utimensat(place, name, times, itself), "set times");
    }
    return describe(node);
}

void Staged::require_room_for_handle() const {
    if (handles_.size() >= open_limit_) refuse(ENFILE);
}

Opened Staged::add_handle(Node& node, int flags) {
    const Opened::Cache cache = cache_policy(node, flags);  // First, so that a failure leaves no handle.
    const Handle handle{++nodes_.last_id};
    node.handles[handle] = F_UNLCK;
    const bool writable = (flags & O_ACCMODE) != O_RDONLY;
    handles_[handle] = {&node, writable};
    const bool is_coherent = is_watching() && (node.type == S_IFDIR || node.is_upper || node.is_watched());
    return {handle, cache, false,
            !writable && is_coherent && cache != Opened::Cache::bypass &&
                has_room_for_spare(handles_.size(), open_limit_)};
}

Created Staged::create(NodeId folder, const std::optional<Name>& name, const Creation& creation, int flags) {
    if (!name) refuse(EOPNOTSUPP);
    const Lock lock(mutex_);
    require_room_for_handle();
    Fd parent, file;
    try {
        parent = layers_.make_way_for(path_in(folder, *name));
        file = runcell::open_file(name->text(), O_RDWR | O_CREAT | O_EXCL,
                                  creation.mode & ~creation.umask & ALLPERMS, parent.get());
    } catch (const SystemError& failure) {
        // The name was taken behind the client's back. ESTALE makes it look again.
        refuse(failure.code() == EEXIST && (flags & O_EXCL) == 0 ? ESTALE : failure.code());
    }
    const Entry entry = enter_created(folder, *name, parent, creation);
    Node& node = nodes_.get(entry.node);
    node.contents = std::make_shared<Fd>(std::move(file));
    node.is_upper = true;
    return {entry, add_handle(node, flags)};
}

Opened Staged::open(NodeId id, const OpenOptions& options) {
    const Lock lock(mutex_);
    Node& node = nodes_.get(id);
    if (node.type != S_IFREG) refuse(node.type == S_IFDIR ? EISDIR : EPERM);
    require_room_for_handle();
    const bool truncates = (options.flags & O_TRUNC) != 0;
    if (truncates || (options.flags & O_ACCMODE) != O_RDONLY) copy_up(node, !truncates);
    Descriptor file = node.contents;
    if (!file) {
        const Layers::Found found = find_again(node);
        node.is_upper = found.is_upper;
        describe(node, found.file, found.status, found.is_upper);  // It is then watched, and its ctime known.
        file = std::make_shared<Fd>(layers_.open(path_of(node), node.is_upper));
    }
    if (truncates) check(::ftruncate(file->get(), 0), "truncate");
    if (truncates && options.clear_set_id) clear_set_id(*file);
    node.contents = std::move(file);
    return add_handle(node, options.flags);
}

Opened Staged::open_folder(NodeId id) {
    const Lock lock(mutex_);
    Node& node = nodes_.get(id);
    if (node.type != S_IFDIR) refuse(ENOTDIR);
    require_room_for_handle();
    return add_handle(node, O_RDONLY);
}

Staged::OpenFile& Staged::open_file(Handle handle) {
    const auto found = handles_.find(handle);
    if (found == handles_.end()) refuse(EBADF);
    return found->second;
}

const Fd& Staged::contents_of(Handle handle, bool to_write) {
    const OpenFile& open = open_file(handle);
    if (!open.node->contents || (to_write && !open.writable)) refuse(EBADF);
    return *open.node->contents;
}

void Staged::release(Handle handle) {
    const Lock lock(mutex_);
    Node& node = *open_file(handle).node;
    handles_.erase(handle);
    node.handles.erase(handle);
    if (!node.is_open()) {
        if (node.contents && node.watch) changes_->end_guard(*node.watch, *node.contents, Writers::unknown);
        node.contents.reset();
        if (!is_watching()) drop_items(node);
    }
    nodes_.drop_if_unused(node);
}

std::size_t Staged::read(Handle handle, std::int64_t offset, Buffers into) {
    const Lock lock(mutex_);
    return check(
        ::preadv(contents_of(handle, false).get(), into.data(), static_cast<int>(into.size()), offset),
        "read");
}

std::size_t Staged::write(Handle handle, std::int64_t offset, Buffers from, const WriteOptions& options) {
    Lock lock(mutex_);
    const Fd& file = contents_of(handle, true);
    if (options.clear_set_id) clear_set_id(file);
    const int flags = options.append ? RWF_APPEND : 0;
    const std::size_t written =
        check(::pwritev2(file.get(), from.data(), static_cast<int>(from.size()), offset, flags), "write");
    lock.unlock();
    if (options.sync_data) sync(handle, !options.sync_all);
    return written;
}

void Staged::allocate(Handle handle, int mode, std::int64_t offset, std::int64_t size) {
    const Lock lock(mutex_);
    check(::fallocate(contents_of(handle, true).get(), mode, offset, size), "allocate");
}

std::int64_t Staged::seek(Handle handle, std::int64_t offset, int whence) {
    const Lock lock(mutex_);
    return check(::lseek(contents_of(handle, false).get(), offset, whence), "seek");
}

void Staged::sync(Handle handle, bool data_only) {
    Lock lock(mutex_);
    const Node& node = *open_file(handle).node;
    Descriptor file = node.is_upper ? node.contents : nullptr;
    if (node.type == S_IFDIR && layers_.get(path_of(node)).is_upper)
        file = std::make_shared<Fd>(layers_.upper().open_folder(path_of(node), O_RDONLY));
    if (!file) return;
    layers_.sync_copies();
    lock.unlock();
    layers_.journal().sync();
    check(data_only ? ::fdatasync(file->get()) : ::fsync(file->get()), "sync");
}

void Staged::sync_mount(NodeId /*id*/) {
    layers_.upper().sync_file_system();
}

bool Staged::try_lock_file(Handle handle, short type) {
    const Lock lock(mutex_);
    std::map<Handle, short>& holders = open_file(handle).node->handles;
    holders[handle] = F_UNLCK;  // As in flock(2), the old lock goes first.
    const auto conflicts = [&](const auto& other) {
        return other.second == F_WRLCK || (other.second == F_RDLCK && type == F_WRLCK);
    };
    if (type != F_UNLCK && std::ranges::any_of(holders, conflicts)) return false;
    holders[handle] = type;
    return true;
}

}  // namespace runcell::fs
