#include "fs/fuse/host_mount.h"

#define FUSE_USE_VERSION 35
#include <dirent.h>
#include <fuse3/fuse_lowlevel.h>
#include <linux/capability.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <memory>

#include "base/error.h"

namespace runcell::fs {
namespace {

using Request = fuse_req_t;

double seconds(Lifetime lifetime) {
    return std::chrono::duration<double>(lifetime).count();
}

struct stat to_stat(const struct statx& from) {
    const auto time = [](const statx_timestamp& stamp) { return timespec{stamp.tv_sec, stamp.tv_nsec}; };
    struct stat to {};  // Its fields' order differs by processor.
    to.st_ino = from.stx_ino;
    to.st_nlink = from.stx_nlink;
    to.st_mode = from.stx_mode;
    to.st_uid = from.stx_uid;
    to.st_gid = from.stx_gid;
    to.st_size = static_cast<off_t>(from.stx_size);
    to.st_blksize = static_cast<blksize_t>(from.stx_blksize);
    to.st_blocks = static_cast<blkcnt_t>(from.stx_blocks);
    to.st_atim = time(from.stx_atime);
    to.st_mtim = time(from.stx_mtime);
    to.st_ctim = time(from.stx_ctime);
    return to;
}

fuse_entry_param to_param(const Entry& entry) {
    return {.ino = static_cast<fuse_ino_t>(entry.node),
            .attr = to_stat(entry.attributes.status),
            .attr_timeout = seconds(entry.attributes.lifetime),
            .entry_timeout = seconds(entry.lifetime)};
}

fuse_file_info to_info(const Opened& opened) {
    fuse_file_info info{.fh = static_cast<std::uint64_t>(opened.handle)};
    info.direct_io = opened.cache == Opened::Cache::bypass;
    info.keep_cache = opened.cache == Opened::Cache::keep;
    return info;
}

void reply(Request request, const Entry& entry) {
    const fuse_entry_param param = to_param(entry);
    fuse_reply_entry(request, &param);
}

void reply(Request request, const Attributes& attributes) {
    const struct stat status = to_stat(attributes.status);
    fuse_reply_attr(request, &status, seconds(attributes.lifetime));
}

void reply(Request request, const Opened& opened) {
    const fuse_file_info info = to_info(opened);
    fuse_reply_open(request, &info);
}

void reply(Request request, const Created& created) {
    const fuse_entry_param param = to_param(created.entry);
    const fuse_file_info info = to_info(created.opened);
    fuse_reply_create(request, &param, &info);
}

void reply(Request request, const struct statfs& usage) {
    const struct statvfs same = {.f_bsize = static_cast<unsigned long>(usage.f_bsize),
                                 .f_frsize = static_cast<unsigned long>(usage.f_frsize),
                                 .f_blocks = usage.f_blocks,
                                 .f_bfree = usage.f_bfree,
                                 .f_bavail = usage.f_bavail,
                                 .f_files = usage.f_files,
                                 .f_ffree = usage.f_ffree,
                                 .f_namemax = static_cast<unsigned long>(usage.f_namelen)};
    fuse_reply_statfs(request, &same);
}

void reply(Request request, std::string_view bytes) {
    fuse_reply_buf(request, bytes.data(), bytes.size());
}

void reply(Request request, std::size_t written) {
    fuse_reply_write(request, written);
}

void reply(Request request, std::int64_t offset) {
    fuse_reply_lseek(request, offset);
}

FileSystem& files_of(Request request) {
    return *static_cast<FileSystem*>(fuse_req_userdata(request));
}

// Replies with what `call` returns, or with its error.
template <class Call>
void serve(Request request, Call call) try {
    if constexpr (std::is_void_v<std::invoke_result_t<Call, FileSystem&>>) {
        call(files_of(request));
        fuse_reply_err(request, 0);
    } else {
        reply(request, call(files_of(request)));
    }
} catch (const SystemError& error) {
    fuse_reply_err(request, error.code());
}

Creation creation(Request request, mode_t mode) {
    return {fuse_req_ctx(request)->uid, fuse_req_ctx(request)->gid, mode};
}

// The kernel leaves it to the server to clear set-id bits at O_TRUNC and on a direct write, and libfuse does
// not say when.
bool clears_set_id(Request request) {
    __user_cap_header_struct caller{_LINUX_CAPABILITY_VERSION_3, fuse_req_ctx(request)->pid};
    __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3]{};
    return ::syscall(SYS_capget, &caller, held) < 0 || (held[0].effective & CAP_TO_MASK(CAP_FSETID)) == 0;
}

Changes changes_in(const struct stat& wanted, int which) {
    const auto has = [&](int bit) { return (which & bit) != 0; };
    constexpr timespec now{0, UTIME_NOW};
    Changes changes;
    if (has(FUSE_SET_ATTR_MODE)) changes.mode = wanted.st_mode & ALLPERMS;
    if (has(FUSE_SET_ATTR_UID)) changes.uid = wanted.st_uid;
    if (has(FUSE_SET_ATTR_GID)) changes.gid = wanted.st_gid;
    if (has(FUSE_SET_ATTR_SIZE)) changes.size = wanted.st_size;
    if (has(FUSE_SET_ATTR_ATIME)) changes.accessed = has(FUSE_SET_ATTR_ATIME_NOW) ? now : wanted.st_atim;
    if (has(FUSE_SET_ATTR_MTIME)) changes.modified = has(FUSE_SET_ATTR_MTIME_NOW) ? now : wanted.st_mtim;
    return changes;
}

std::string list(Request request, Handle handle, off_t offset, std::size_t size) {
    std::string records(size, '\0');
    std::size_t used = 0;
    const auto has_room = [&](std::string_view name) {
        return fuse_add_direntry_plus(request, nullptr, 0, std::string(name).c_str(), nullptr, 0) <=
               size - used;
    };
    const auto add = [&](const FolderItem& item) {
        fuse_entry_param param = to_param(item.entry);
        param.attr.st_ino = item.inode;
        if (item.entry.node == NodeId::none) param.attr.st_mode = DTTOIF(item.type);
        used += fuse_add_direntry_plus(request, &records[used], size - used, std::string(item.name).c_str(),
                                       &param, item.next_offset);
    };
    files_of(request).list(handle, offset, {true, has_room, add});
    records.resize(used);
    return records;
}

void offer_names(fuse_lowlevel_ops& calls) {
    calls.lookup = [](Request request, fuse_ino_t folder, const char* name) {
        serve(request, [&](FileSystem& files) { return files.lookup(NodeId{folder}, Name(name)); });
    };
    calls.forget = [](Request request, fuse_ino_t node, std::uint64_t references) {
        files_of(request).forget(NodeId{node}, references);
        fuse_reply_none(request);
    };
    calls.getattr = [](Request request, fuse_ino_t node, fuse_file_info*) {
        serve(request, [&](FileSystem& files) { return files.attributes(NodeId{node}); });
    };
    calls.setattr = [](Request request, fuse_ino_t node, struct stat* wanted, int which, fuse_file_info*) {
        serve(request,
              [&](FileSystem& files) { return files.change(NodeId{node}, changes_in(*wanted, which)); });
    };
    calls.readlink = [](Request request, fuse_ino_t node) {
        serve(request, [&](FileSystem& files) { return files.read_link(NodeId{node}); });
    };
    calls.statfs = [](Request request, fuse_ino_t node) {
        serve(request, [&](FileSystem& files) { return files.usage(NodeId{node}); });
    };
    calls.mknod = [](Request request, fuse_ino_t folder, const char* name, mode_t mode, dev_t device) {
        serve(request, [&](FileSystem& files) {
            return files.make_node(NodeId{folder}, Name(name), creation(request, mode), device);
        });
    };
    calls.mkdir = [](Request request, fuse_ino_t folder, const char* name, mode_t mode) {
        serve(request, [&](FileSystem& files) {
            return files.make_node(NodeId{folder}, Name(name), creation(request, S_IFDIR | mode), 0);
        });
    };
    calls.symlink = [](Request request, const char* target, fuse_ino_t folder, const char* name) {
        serve(request, [&](FileSystem& files) {
            return files.make_symlink(NodeId{folder}, Name(name), creation(request, S_IFLNK), target);
        });
    };
    calls.link = [](Request request, fuse_ino_t node, fuse_ino_t folder, const char* name) {
        serve(request,
              [&](FileSystem& files) { return files.link(NodeId{node}, NodeId{folder}, Name(name)); });
    };
    calls.unlink = [](Request request, fuse_ino_t folder, const char* name) {
        serve(request, [&](FileSystem& files) { files.remove(NodeId{folder}, Name(name), false); });
    };
    calls.rmdir = [](Request request, fuse_ino_t folder, const char* name) {
        serve(request, [&](FileSystem& files) { files.remove(NodeId{folder}, Name(name), true); });
    };
    calls.rename = [](Request request, fuse_ino_t from, const char* old_name, fuse_ino_t to,
                      const char* new_name, unsigned flags) {
        serve(request, [&](FileSystem& files) {
            files.rename(NodeId{from}, Name(old_name), NodeId{to}, Name(new_name), flags);
        });
    };
}

void offer_open_files(fuse_lowlevel_ops& calls) {
    calls.create = [](Request request, fuse_ino_t folder, const char* name, mode_t mode,
                      fuse_file_info* info) {
        serve(request, [&](FileSystem& files) {
            return files.create(NodeId{folder}, Name(name), creation(request, mode), info->flags);
        });
    };
    calls.open = [](Request request, fuse_ino_t node, fuse_file_info* info) {
        const OpenOptions options{info->flags, (info->flags & O_TRUNC) != 0 && clears_set_id(request)};
        serve(request, [&](FileSystem& files) { return files.open(NodeId{node}, options); });
    };
    calls.opendir = [](Request request, fuse_ino_t node, fuse_file_info*) {
        serve(request, [&](FileSystem& files) { return files.open_folder(NodeId{node}); });
    };
    calls.release = calls.releasedir = [](Request request, fuse_ino_t, fuse_file_info* info) {
        serve(request, [&](FileSystem& files) { files.release(Handle{info->fh}); });
    };
    calls.readdirplus = [](Request request, fuse_ino_t, std::size_t size, off_t offset,
                           fuse_file_info* info) {
        serve(request, [&](FileSystem&) { return list(request, Handle{info->fh}, offset, size); });
    };
    calls.read = [](Request request, fuse_ino_t, std::size_t size, off_t offset, fuse_file_info* info) {
        serve(request, [&](FileSystem& files) {
            thread_local std::string buffer;  // A new one would be paged in for each read.
            if (buffer.size() < size) buffer.resize(size);
            const iovec room{buffer.data(), size};
            return std::string_view(buffer.data(), files.read(Handle{info->fh}, offset, {&room, 1}));
        });
    };
    calls.write = [](Request request, fuse_ino_t, const char* bytes, std::size_t size, off_t offset,
                     fuse_file_info* info) {
        const iovec piece{const_cast<char*>(bytes), size};
        const int flags = info->writepage != 0 ? 0 : info->flags;
        const WriteOptions options{.append = (flags & O_APPEND) != 0,
                                   .clear_set_id = info->writepage == 0 && clears_set_id(request),
                                   .sync_data = (flags & O_DSYNC) != 0,
                                   .sync_all = true};
        serve(request, [&](FileSystem& files) {
            return files.write(Handle{info->fh}, offset, {&piece, 1}, options);
        });
    };
    calls.fallocate = [](Request request, fuse_ino_t, int mode, off_t offset, off_t size,
                         fuse_file_info* info) {
        serve(request, [&](FileSystem& files) { files.allocate(Handle{info->fh}, mode, offset, size); });
    };
    calls.lseek = [](Request request, fuse_ino_t, off_t offset, int whence, fuse_file_info* info) {
        serve(request, [&](FileSystem& files) { return files.seek(Handle{info->fh}, offset, whence); });
    };
    calls.fsync = calls.fsyncdir = [](Request request, fuse_ino_t, int data_only, fuse_file_info* info) {
        serve(request, [&](FileSystem& files) { files.sync(Handle{info->fh}, data_only != 0); });
    };
}

}  // namespace

HostMount make_host_mount() {
    Fd requests(::open("/dev/fuse", O_RDWR | O_CLOEXEC));
    // Worded so that no engine takes it for a fault of the command's.
    if (!requests)
        fail("the host executor stages files through /dev/fuse, which is missing or closed to this user");
    const Fd context(check(::fsopen("fuse", FSOPEN_CLOEXEC), "make a FUSE mount"));
    const auto set = [&](const char* key, const std::string& value = {}) {
        check(::fsconfig(context.get(), value.empty() ? FSCONFIG_SET_FLAG : FSCONFIG_SET_STRING, key,
                         value.empty() ? nullptr : value.c_str(), 0),
              "set the FUSE option", key);
    };
    set("source", "stage");
    set("fd", std::to_string(requests.get()));
    set("rootmode", "40000");
    set("user_id", std::to_string(::geteuid()));
    set("group_id", std::to_string(::getegid()));
    set("allow_other");
    set("default_permissions");
    check(::fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0), "make a FUSE mount");
    return {Fd(check(::fsmount(context.get(), FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV),
                     "make a FUSE mount")),
            std::move(requests)};
}

void serve_host_mount(Fd requests, FileSystem& files) {
    fuse_lowlevel_ops calls{.init = [](void*, fuse_conn_info* terms) {
        terms->want =
            terms->capable & (FUSE_CAP_ASYNC_READ | FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_AUTO_INVAL_DATA |
                              FUSE_CAP_READDIRPLUS | FUSE_CAP_CACHE_SYMLINKS);
    }};
    offer_names(calls);
    offer_open_files(calls);
    char name[] = "runcell";
    char* words[] = {name};
    fuse_args arguments{1, words, 0};
    const std::unique_ptr<fuse_session, void (*)(fuse_session*)> session(
        fuse_session_new(&arguments, &calls, sizeof calls, &files), fuse_session_destroy);
    if (!session || fuse_session_mount(session.get(), format("/dev/fd/{}", requests.release()).c_str()) != 0)
        fail("libfuse cannot serve the stage");
    fuse_session_loop(session.get());
}

}  // namespace runcell::fs
