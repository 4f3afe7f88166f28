#include "fs/fuse/server.h"

#include <linux/limits.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>
#include <numeric>

#include "base/archive.h"
#include "base/error.h"
#include "base/field.h"
#include "base/scatter_list.h"
#include "fs/fuse/encoding.h"
#include "fs/streams/endpoint.h"

namespace runcell::fs {
namespace {

struct SavedServer {
    std::vector<std::string> parts;  // The host's files, and then each graft.
    ChangeTable::Place table_place;

    void persist(Archive& archive) {
        archive(parts);
        archive.since(1, table_place);
    }
};

}  // namespace

// One request and its reply. Each handler takes its arguments, calls the file system and answers.
class FuseServer::Exchange {
public:
    Exchange(FuseServer& server, Buffers request, Buffers reply)
        : server_(server), in_(request), out_(reply) {}

    std::size_t run() {
        if (in_.size() < sizeof header_) return 0;
        header_ = in_.read<fuse_in_header>();
        ++server_.requests_[header_.opcode < server_.requests_.size() ? header_.opcode : 0];
        if (header_.opcode == FUSE_FORGET || header_.opcode == FUSE_BATCH_FORGET) {
            attempt();
            return 0;
        }
        if (out_.size() < sizeof(fuse_out_header)) return 0;

        ScatterList start = out_.take(sizeof(fuse_out_header));
        out_.truncate(largest_transfer);
        room_ = out_.size();
        attempt();

        const std::size_t size = sizeof(fuse_out_header) + (error_ != 0 ? 0 : room_ - out_.size());
        start.write(fuse_out_header{static_cast<std::uint32_t>(size), -error_, header_.unique});
        return size;
    }

private:
    void attempt() try {
        // Its total_extlen, which the first headers of Linux 6.1 have as padding.
        const std::uint16_t extensions = std::bit_cast<std::array<std::uint16_t, 20>>(header_)[18];
        if (header_.len < sizeof header_ || extensions != 0) refuse(EINVAL);
        if (header_.len - sizeof header_ > in_.size()) refuse(EINVAL);
        in_.truncate(header_.len - sizeof header_);
        if (!server_.mounted_ && header_.opcode != FUSE_INIT) refuse(EIO);
        choose_files(header_.opcode == FUSE_BATCH_FORGET ? 0 : header_.nodeid);
        if (adds_inode()) charge(header_.nodeid, inode_cost);
        std::optional<ActingAs> acting;
        if (header_.opcode != FUSE_BATCH_FORGET) files_->act_for(node(), {header_.uid, header_.gid}, acting);
        dispatch();
        acting.reset();
        if (server_.account_ != nullptr && header_.opcode != FUSE_WRITE) server_.account_->refund();
    } catch (const SystemError& failure) {
        // ENOSYS would make the guest give the operation up for good, on every mount.
        error_ = failure.code() == ENOSYS ? EOPNOTSUPP : failure.code();
    } catch (const std::bad_alloc&) {
        error_ = ENOMEM;
    }

    static constexpr std::uint64_t inode_cost = 1024;

    bool adds_inode() const {
        constexpr std::uint32_t opcodes[] = {FUSE_MKNOD, FUSE_MKDIR, FUSE_SYMLINK, FUSE_CREATE, FUSE_TMPFILE};
        return std::ranges::count(opcodes, header_.opcode) > 0;
    }

    void charge(std::uint64_t id, std::uint64_t bytes, bool is_write_back = false) {
        if (server_.account_ == nullptr) return;
        server_.account_->charge(
            {bytes, is_write_back, [this, id] { return files_->usage(node(id)).f_type; }});
    }

    void dispatch() {
        // clang-format off
        switch (header_.opcode) {
        case FUSE_INIT:            return init();
        case FUSE_DESTROY:         return server_.unmount();
        case FUSE_LOOKUP:          return lookup();
        case FUSE_FORGET:          return files_->forget(node(), in_.read<fuse_forget_in>().nlookup);
        case FUSE_BATCH_FORGET:    return forget_batch();
        case FUSE_READLINK:        return answer_bytes(files_->read_link(node()));
        case FUSE_STATFS:          return answer(files_->usage(node()));
        case FUSE_MKNOD:           return make_node();
        case FUSE_MKDIR:           return make_folder();
        case FUSE_SYMLINK:         return make_symlink();
        case FUSE_LINK:            return link();
        case FUSE_UNLINK:          return files_->remove(node(), Name(text()), false);
        case FUSE_RMDIR:           return files_->remove(node(), Name(text()), true);
        case FUSE_RENAME:          return rename({.newdir = in_.read<fuse_rename_in>().newdir});
        case FUSE_RENAME2:         return rename(in_.read<fuse_rename2_in>());
        case FUSE_GETATTR:         return answer(files_->attributes(node()));
        case abi::statx_opcode:    return out_.write(to_statx_wire(files_->attributes(node())));
        case FUSE_SETATTR:         return answer(files_->change(node(), from_wire(in_.read<fuse_setattr_in>())));
        case FUSE_GETXATTR:        return get_xattr();
        case FUSE_LISTXATTR:       return list_xattrs();
        case FUSE_SETXATTR:        return set_xattr();
        case FUSE_REMOVEXATTR:     return files_->remove_xattr(node(), text());
        case FUSE_CREATE:
        case FUSE_TMPFILE:         return create();
        case FUSE_OPEN:            return open();
        case FUSE_OPENDIR:         return answer(files_->open_folder(node()));
        case FUSE_FLUSH:           return flush();
        case FUSE_RELEASE:
        case FUSE_RELEASEDIR:      return files_->release(Handle{in_.read<fuse_release_in>().fh});
        case FUSE_READDIR:         return list(false);
        case FUSE_READDIRPLUS:     return list(true);
        case FUSE_READ:            return read();
        case FUSE_WRITE:           return write();
        case FUSE_COPY_FILE_RANGE: return copy();
        case FUSE_FALLOCATE:       return allocate();
        case FUSE_LSEEK:           return seek();
        case FUSE_FSYNC:
        case FUSE_FSYNCDIR:        return sync();
        case FUSE_SYNCFS:          return files_->sync_mount(node());
        case FUSE_GETLK:           return get_lock();
        case FUSE_SETLK:
        case FUSE_SETLKW:          return set_lock();
        case abi::map_opcode:      return map();
        case abi::written_back_opcode: return files_->written_back(in_.read<Handle>());
        case abi::follow_opcode:   return files_->follow(node());
        case abi::unfollow_opcode: return files_->unfollow(node());
        case abi::events_opcode:   return give_events();
        case abi::open_stream_opcode: return open_stream();
        case abi::call_stream_opcode: return call_stream();
        case FUSE_IOCTL:           error_ = ENOTTY; return;
        default:                   error_ = ENOSYS; return;
        }
        // clang-format on
    }

    void choose_files(std::uint64_t id) {
        tag_ = static_cast<Tag>(id >> tag_shift);
        graft_ = tag_ == 0 ? nullptr : server_.find_graft(tag_);
        files_ = tag_ == 0 ? &server_.files_ : graft_.get();
        if (files_ == nullptr) refuse(ESTALE);
    }

    NodeId node(std::uint64_t id) const {
        if (id >> tag_shift != tag_) refuse(ESTALE);
        return NodeId{id & ((1ULL << tag_shift) - 1)};
    }

    NodeId node() const { return node(header_.nodeid); }

    Creation creation(std::uint32_t mode, std::uint32_t umask) const {
        return {header_.uid, header_.gid, mode & (S_IFMT | ALLPERMS), umask & ACCESSPERMS};
    }

    // The next of the terminated strings that end a request. The first call copies them all.
    std::string text() {
        constexpr std::size_t longest_tail = XATTR_NAME_MAX + 1 + XATTR_SIZE_MAX;
        if (in_.size() > longest_tail) refuse(E2BIG);
        if (!in_.empty()) {
            tail_.resize(in_.size());
            in_.read(tail_.data(), tail_.size());
        }
        const std::size_t end = tail_.find('\0');
        if (end == std::string::npos) refuse(EINVAL);
        std::string piece = tail_.substr(0, end);
        tail_.erase(0, end + 1);
        return piece;
    }

    void limit_reply(std::size_t size) {
        if (size > out_.size()) refuse(EINVAL);
        out_.truncate(size);
        room_ = size;
    }

    void answer(const auto& value) { out_.write(to_wire(value)); }

    void answer(Entry entry) {
        if (entry.node != NodeId::none)
            entry.node = NodeId{static_cast<std::uint64_t>(entry.node) | std::uint64_t{tag_} << tag_shift};
        out_.write(to_wire(entry));
    }

    void answer_bytes(std::string_view bytes) { out_.write(bytes.data(), bytes.size()); }

    // With no room offered, the question is how much is needed.
    void answer_sized(std::string_view bytes, std::uint32_t room) {
        if (room == 0) return out_.write(fuse_getxattr_out{static_cast<std::uint32_t>(bytes.size())});
        if (bytes.size() > room) refuse(ERANGE);
        answer_bytes(bytes);
    }

    void init() {
        const auto offer = in_.read<fuse_init_in>();
        const ChangeWatch* changes = server_.changes();
        const fuse_init_out terms =
            negotiate(offer, changes != nullptr && changes->group() && server_.guest_memory_);
        const std::uint64_t features = std::uint64_t{terms.flags2} << 32;
        server_.unmount();
        files_->show_devices((features & abi::host_devices) != 0);
        if ((features & abi::watched) != 0) {
            std::memcpy(&server_.table_place_.clock, &offer.unused[0], sizeof(std::uint64_t));
            std::memcpy(&server_.table_place_.slots, &offer.unused[2], sizeof(std::uint64_t));
        } else {
            server_.table_place_ = {};
        }
        server_.attach_table();
        out_.write(terms);
        server_.mounted_ = true;
    }

    void lookup() {
        const Name name(text());
        const Tag tag = header_.nodeid == FUSE_ROOT_ID ? server_.tag_of(name.text()) : Tag{};
        if (tag == 0) return answer(files_->lookup(node(), name));
        choose_files(std::uint64_t{tag} << tag_shift);
        Entry top{NodeId::root, {}, files_->attributes(NodeId::root)};
        top.attributes.starts_mount = true;
        answer(top);
    }

    void forget_batch() {
        for (auto count = in_.read<fuse_batch_forget_in>().count; count > 0; --count) {
            const auto one = in_.read<fuse_forget_one>();
            const auto tag = static_cast<Tag>(one.nodeid >> tag_shift);
            if (tag != 0 && !server_.find_graft(tag)) continue;
            choose_files(one.nodeid);
            files_->forget(node(one.nodeid), one.nlookup);
        }
    }

    void make_node() {
        const auto in = in_.read<fuse_mknod_in>();
        answer(files_->make_node(node(), Name(text()), creation(in.mode, in.umask), in.rdev));
    }

    void make_folder() {
        const auto in = in_.read<fuse_mkdir_in>();
        answer(
            files_->make_node(node(), Name(text()), creation(S_IFDIR | (in.mode & ALLPERMS), in.umask), 0));
    }

    void make_symlink() {
        const Name name(text());
        answer(files_->make_symlink(node(), name, creation(S_IFLNK | ACCESSPERMS, 0), text()));
    }

    void link() {
        const auto in = in_.read<fuse_link_in>();
        answer(files_->link(node(in.oldnodeid), node(), Name(text())));
    }

    void rename(const fuse_rename2_in& in) {
        const Name old_name(text());
        files_->rename(node(), old_name, node(in.newdir), Name(text()), in.flags);
    }

    void get_xattr() {
        const auto in = in_.read<fuse_getxattr_in>();
        if (const auto value = files_->get_xattr(node(), text())) return answer_sized(*value, in.size);
        error_ = ENODATA;
    }

    void list_xattrs() {
        const auto in = in_.read<fuse_getxattr_in>();
        std::string names;
        for (const std::string& name : files_->list_xattrs(node())) names.append(name).push_back('\0');
        answer_sized(names, in.size);
    }

    void set_xattr() {
        const auto in = in_.read<fuse_setxattr_in>();
        const std::string name = text();
        if (tail_.size() != in.size) refuse(EINVAL);
        const bool clear_set_gid = (in.setxattr_flags & FUSE_SETXATTR_ACL_KILL_SGID) != 0;
        files_->set_xattr(node(), name, tail_, {static_cast<int>(in.flags), clear_set_gid});
    }

    void create() {
        const auto in = in_.read<fuse_create_in>();
        std::optional<Name> name;
        if (header_.opcode == FUSE_CREATE) name.emplace(text());
        const Creation file = creation(S_IFREG | (in.mode & ALLPERMS), in.umask);
        const Created created = files_->create(node(), name, file, static_cast<int>(in.flags));
        answer(created.entry);
        answer(created.opened);
    }

    void open() {
        const auto in = in_.read<fuse_open_in>();
        const OpenOptions options{static_cast<int>(in.flags), (in.open_flags & FUSE_OPEN_KILL_SUIDGID) != 0};
        answer(files_->open(node(), options));
    }

    void flush() {
        const auto in = in_.read<fuse_flush_in>();
        files_->flush(Handle{in.fh}, LockOwner{in.lock_owner});
    }

    void list(bool with_entries) {
        const auto in = in_.read<fuse_read_in>();
        limit_reply(in.size);
        const auto has_room = [&](std::string_view name) {
            const std::size_t entry_size = with_entries ? sizeof(fuse_entry_out) : 0;
            return entry_size + FUSE_DIRENT_ALIGN(FUSE_NAME_OFFSET + name.size()) <= out_.size();
        };
        const auto add = [&](const FolderItem& item) {
            if (with_entries) answer(item.entry);
            const fuse_dirent fixed{item.inode, static_cast<std::uint64_t>(item.next_offset),
                                    static_cast<std::uint32_t>(item.name.size()), item.type};
            out_.write(&fixed, FUSE_NAME_OFFSET);
            answer_bytes(item.name);
            constexpr std::uint64_t padding = 0;
            out_.write(&padding, FUSE_DIRENT_ALIGN(item.name.size()) - item.name.size());
        };
        files_->list(Handle{in.fh}, file_offset(in.offset), {with_entries, has_room, add});
    }

    void read() {
        const auto in = in_.read<fuse_read_in>();
        limit_reply(in.size);
        out_.skip(files_->read(Handle{in.fh}, file_offset(in.offset), out_.pieces()));
    }

    void write() {
        const auto in = in_.read<fuse_write_in>();
        if (in.size > largest_transfer) refuse(EINVAL);
        charge(header_.nodeid, in.size, (in.write_flags & FUSE_WRITE_CACHE) != 0);
        if (in.size > in_.size()) refuse(EINVAL);
        in_.truncate(in.size);
        answer_count(files_->write(Handle{in.fh}, file_offset(in.offset), in_.pieces(), from_wire(in)));
    }

    void copy() {
        constexpr std::uint64_t longest = 1 << 30;  // The reply counts in 32 bits.
        const auto in = in_.read<fuse_copy_file_range_in>();
        if (in.flags != 0) refuse(EINVAL);
        charge(in.nodeid_out, std::min(in.len, longest));
        answer_count(files_->copy(Handle{in.fh_in}, file_offset(in.off_in), Handle{in.fh_out},
                                  file_offset(in.off_out), std::min(in.len, longest)));
    }

    void answer_count(std::size_t size) { out_.write(fuse_write_out{static_cast<std::uint32_t>(size)}); }

    void allocate() {
        const auto in = in_.read<fuse_fallocate_in>();
        if ((in.mode & FALLOC_FL_PUNCH_HOLE) == 0) charge(header_.nodeid, file_offset(in.length));
        files_->allocate(Handle{in.fh}, static_cast<int>(in.mode), file_offset(in.offset),
                         file_offset(in.length));
    }

    void seek() {
        const auto in = in_.read<fuse_lseek_in>();
        const std::int64_t found =
            files_->seek(Handle{in.fh}, static_cast<std::int64_t>(in.offset), static_cast<int>(in.whence));
        out_.write(fuse_lseek_out{static_cast<std::uint64_t>(found)});
    }

    void sync() {
        const auto in = in_.read<fuse_fsync_in>();
        files_->sync(Handle{in.fh}, (in.fsync_flags & FUSE_FSYNC_FDATASYNC) != 0);
    }

    void get_lock() {
        const auto in = in_.read<fuse_lk_in>();
        answer(files_->find_conflict(Handle{in.fh}, LockOwner{in.owner}, from_wire(in.lk)));
    }

    // Even SETLKW does not wait: the guest's kernel asks again, where a signal can stop it.
    void set_lock() {
        const auto in = in_.read<fuse_lk_in>();
        const RangeLock lock = from_wire(in.lk);
        const bool granted = (in.lk_flags & FUSE_LK_FLOCK) != 0
                                 ? files_->try_lock_file(Handle{in.fh}, lock.type)
                                 : files_->try_lock_range(Handle{in.fh}, LockOwner{in.owner}, lock);
        answer_attempt(granted, Handle{in.fh}, lock.type != F_UNLCK);
    }

    void give_events() {
        const auto name_size = [](const FileEvent& event) { return (event.name.size() + 8) / 8 * 8; };
        std::size_t room = out_.size();
        const auto take_room = [&](const FileEvent& event) {
            const std::size_t size = sizeof(abi::HostEvent) + name_size(event);
            return size <= room && (room -= size, true);
        };
        const auto give = [&](Tag tag, FileSystem& files) {
            for (FileEvent& event : files.take_events(take_room)) {
                event.name.resize(name_size(event));
                out_.write(
                    abi::HostEvent{static_cast<std::uint64_t>(event.node) | std::uint64_t{tag} << tag_shift,
                                   event.mask, event.cookie, static_cast<std::uint32_t>(event.name.size())});
                answer_bytes(event.name);
            }
        };
        give(0, server_.files_);
        const std::lock_guard lock(server_.mutex_);
        for (const auto& [tag, graft] : server_.grafts_) give(tag, *graft.files);
    }

    void open_stream() {
        const auto in = in_.read<abi::OpenStreamIn>();
        if (in.groups > Endpoint::group_limit || out_.size() < sizeof(StreamAnswer)) refuse(EINVAL);
        Endpoint wanted{Endpoint::Action{in.action},
                        static_cast<std::int32_t>(in.how),
                        in.mode,
                        "",
                        header_.uid,
                        header_.gid};
        for (std::uint32_t left = in.groups; left > 0; --left)
            wanted.groups.push_back(in_.read<std::uint32_t>());
        wanted.name = text();
        if (wanted.name.size() > NAME_MAX) refuse(ENAMETOOLONG);
        if (wanted.action == Endpoint::Action::bind) charge(header_.nodeid, inode_cost);
        out_.write(files_->open_stream(node(), wanted));
    }

    void call_stream() {
        using enum StreamCall::Kind;
        const auto in = in_.read<abi::CallStreamIn>();
        const StreamCall::Kind kind{in.call};
        ScatterList start = out_.take(sizeof(StreamAnswer));
        const StreamAnswer answer = files_->call_stream(
            Handle{in.handle}, {kind, static_cast<int>(in.argument), (kind == send ? in_ : out_).pieces()});
        start.write(answer);
        if (kind == receive || kind == peek) out_.skip(std::min(answer.value, out_.size()));
    }

    void map() {
        const auto handle = in_.read<Handle>();
        answer_attempt(files_->try_map(handle), handle, false);
    }

    // A kernel that takes advice leaves room for it.
    void answer_attempt(bool granted, Handle handle, bool took_lock) {
        if (!granted) {
            error_ = EAGAIN;
        } else if (!out_.empty()) {
            answer(files_->advise(handle, took_lock));
        }
    }

    FuseServer& server_;
    Tag tag_ = 0;
    std::shared_ptr<FileSystem> graft_;
    FileSystem* files_ = nullptr;
    ScatterList in_, out_;
    std::size_t room_ = 0;  // What out_ had before any of the reply was written.
    fuse_in_header header_{};
    std::string tail_;
    int error_ = 0;
};

std::size_t FuseServer::serve(Buffers request, Buffers reply) {
    return Exchange(*this, request, reply).run();
}

FuseServer::Kind FuseServer::kind_of(Buffers request) {
    ScatterList in(request);
    if (in.size() < sizeof(fuse_in_header)) return Kind::quick;
    switch (in.read<fuse_in_header>().opcode) {
    case FUSE_FSYNC:
    case FUSE_FSYNCDIR:
    case FUSE_SYNCFS:
    case FUSE_FALLOCATE:
    case FUSE_COPY_FILE_RANGE:
        return Kind::slow;
    case FUSE_WRITE:
        return in.size() >= sizeof(fuse_write_in) && from_wire(in.read<fuse_write_in>()).sync_data
                   ? Kind::slow
                   : Kind::quick;
    case abi::events_opcode:
        return Kind::awaits_events;
    default:
        return Kind::quick;
    }
}

bool FuseServer::has_events() {
    bool has_any = files_.has_events();
    const std::lock_guard lock(mutex_);
    for (const auto& [tag, graft] : grafts_) has_any = graft.files->has_events() || has_any;
    return has_any;
}

void FuseServer::unmount() {
    if (!mounted_.exchange(false)) return;
    if (std::exchange(table_place_, {}) != ChangeTable::Place{} && changes() != nullptr)
        changes()->attach(std::nullopt);
    files_.reset();
    const std::lock_guard lock(mutex_);
    for (const auto& [tag, graft] : grafts_) graft.files->reset();
}

void FuseServer::share_memory(ChangeTable::Memory memory) {
    guest_memory_ = std::move(memory);
    attach_table();
}

void FuseServer::attach_table() {
    if (table_place_ == ChangeTable::Place{} || changes() == nullptr) return;
    changes()->attach(ChangeTable(guest_memory_, table_place_));
}

std::string FuseServer::count_requests() const {
    constexpr Named<std::uint32_t> kinds[] = {
        {"lookup", FUSE_LOOKUP},   {"getattr", FUSE_GETATTR}, {"getxattr", FUSE_GETXATTR},
        {"open", FUSE_OPEN},       {"opendir", FUSE_OPENDIR}, {"readdirplus", FUSE_READDIRPLUS},
        {"read", FUSE_READ},       {"create", FUSE_CREATE},   {"write", FUSE_WRITE},
        {"release", FUSE_RELEASE}, {"unlink", FUSE_UNLINK},   {"forget", FUSE_FORGET}};
    std::uint64_t others = std::accumulate(requests_.begin(), requests_.end(), std::uint64_t{});
    std::string counts = format("requests={}", others);
    for (const auto& [name, opcode] : kinds) {
        const std::uint64_t count = requests_[opcode];
        counts += format(" {}={}", name, count);
        others -= std::min(count, others);
    }
    return format("{} others={}", counts, others);
}

void FuseServer::graft(const std::string& name, std::shared_ptr<FileSystem> files) {
    const std::lock_guard lock(mutex_);
    if (last_tag_ == UINT16_MAX) fail("the VM has had too many stages");
    ++last_tag_;
    if (changes() != nullptr) files->share_watch(*changes(), std::uint64_t{last_tag_} << tag_shift);
    grafts_[last_tag_] = {name, std::move(files)};
}

void FuseServer::remove_graft(const std::string& name) {
    const std::lock_guard lock(mutex_);
    std::erase_if(grafts_, [&](const auto& entry) { return entry.second.name == name; });
}

std::string FuseServer::save(const Carry& carry) {
    const std::lock_guard lock(mutex_);
    SavedServer saved{{files_.save(carry)}, table_place_};
    for (const auto& [tag, graft] : grafts_) saved.parts.push_back(graft.files->save(carry));
    return encode(saved);
}

void FuseServer::restore(std::string_view saved, const Carry& carry) {
    const std::lock_guard lock(mutex_);
    const auto [parts, table_place] = decode<SavedServer>(saved);
    if (parts.size() != grafts_.size() + 1) fail("it had another number of stages");
    auto part = parts.begin();
    files_.restore(*part, carry);
    for (const auto& [tag, graft] : grafts_) graft.files->restore(*++part, carry);
    table_place_ = table_place;
    mounted_ = true;
}

std::shared_ptr<FileSystem> FuseServer::find_graft(Tag tag) {
    const std::lock_guard lock(mutex_);
    const auto found = grafts_.find(tag);
    return found == grafts_.end() ? nullptr : found->second.files;
}

FuseServer::Tag FuseServer::tag_of(const std::string& name) {
    const std::lock_guard lock(mutex_);
    for (const auto& [tag, graft] : grafts_) {
        if (graft.name == name) return tag;
    }
    return 0;
}

}  // namespace runcell::fs
