#include "test/fs/guest.h"

#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <algorithm>

#include "base/process.h"
#include "base/text.h"

namespace runcell::test {
namespace {

std::vector<iovec> cut(std::string& whole) {
    std::vector<iovec> pieces;
    for (std::size_t at = 0, size = 3; at < whole.size(); at += size, size = size * 2 + 1) {
        pieces.push_back({&whole[at], std::min(size, whole.size() - at)});
    }
    return pieces;
}

}  // namespace

fs::Authority all_powerful() {
    return {.capabilities = UINT64_MAX};
}

std::string message(std::uint32_t opcode, std::uint64_t node, const std::string& body, std::uint32_t uid,
                    std::uint32_t gid) {
    const auto size = static_cast<std::uint32_t>(sizeof(fuse_in_header) + body.size());
    return bytes(fuse_in_header{size, opcode, 7, node, uid, gid}) + body;
}

std::string init_body() {
    return bytes(fuse_init_in{FUSE_KERNEL_VERSION, 41, 1 << 17, UINT32_MAX, UINT32_MAX});
}

struct stat host_status(const std::string& path) {
    struct stat status {};
    check(::lstat(path.c_str(), &status), "examine", path);
    return status;
}

std::size_t count_open_descriptors() {
    return list_folder(open_folder("/proc/self/fd")).size();
}

void with_own_mounts(const std::function<void()>& body) {
    std::fflush(nullptr);
    const Child child = spawn({.clone_flags = CLONE_NEWNS}, [&](Channel&) {
        check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make mounts private");
        EXPECT_NO_THROW(body());
        std::fflush(nullptr);
        return testing::Test::HasFailure() ? 1 : 0;
    });
    EXPECT_EQ(child.process.reap(), 0);
}

Guest::Guest(const std::string& folder, const Options& options)
    : files(open_folder("/proc/self/fd"), options.descriptors, options.nodes),
      uid(::geteuid()),
      gid(::getegid()) {
    check(::chdir("/proc/self/fd"), "enter /proc/self/fd");
    files.add_export("tree", open_file(folder, O_PATH), options.authority);
    send(FUSE_INIT, 0, init_body()).as<fuse_init_out>();
    root = lookup(FUSE_ROOT_ID, "tree").node();
}

Guest::~Guest() {
    ::umask(old_umask_);
    EXPECT_EQ(::fchdir(old_folder_.get()), 0);
}

Reply Guest::send_raw(std::string request, std::size_t room) {
    std::string reply(room, '?');
    const std::size_t size = server.serve(cut(request), cut(reply));
    if (size == 0) return {.error = Reply::none};
    const auto header = Reply{0, reply}.as<fuse_out_header>();
    EXPECT_EQ(header.len, size);
    EXPECT_LE(size, room);
    return {-header.error, reply.substr(sizeof header, size - sizeof header)};
}

Reply Guest::send(std::uint32_t opcode, std::uint64_t node, const std::string& body) {
    return send_raw(message(opcode, node, body, uid, gid));
}

std::uint64_t Guest::walk(const std::string& path) {
    std::uint64_t node = root;
    for (const std::string& name : split(path, '/')) {
        const Reply found = lookup(node, name);
        node = found.error != 0 ? 0 : found.node();
        if (node == 0) return 0;
    }
    return node;
}

Reply Guest::make_folder(std::uint64_t folder, const std::string& name, mode_t mode) {
    return send(FUSE_MKDIR, folder, bytes(fuse_mkdir_in{mode}) + text(name));
}

Reply Guest::make_node(std::uint64_t folder, const std::string& name, mode_t mode, std::uint32_t device) {
    return send(FUSE_MKNOD, folder, bytes(fuse_mknod_in{mode, device}) + text(name));
}

Reply Guest::link(std::uint64_t node, std::uint64_t folder, const std::string& name) {
    return send(FUSE_LINK, folder, bytes(fuse_link_in{node}) + text(name));
}

int Guest::rename(std::uint64_t from, const std::string& old_name, std::uint64_t to,
                  const std::string& new_name, unsigned flags) {
    return send(FUSE_RENAME2, from, bytes(fuse_rename2_in{to, flags}) + text(old_name) + text(new_name))
        .error;
}

Reply Guest::try_create(std::uint64_t folder, const std::string& name, mode_t mode, mode_t umask,
                        std::uint32_t flags) {
    return send(FUSE_CREATE, folder, bytes(fuse_create_in{flags, S_IFREG | mode, umask}) + text(name));
}

File Guest::create(std::uint64_t folder, const std::string& name, mode_t mode, mode_t umask) {
    const Reply reply = try_create(folder, name, mode, umask);
    const auto opened = reply.as<fuse_open_out>(sizeof(fuse_entry_out));
    return {reply.node(), opened.fh, opened.open_flags};
}

Reply Guest::try_open(std::uint64_t node, std::uint32_t flags) {
    return send(FUSE_OPEN, node, bytes(fuse_open_in{flags}));
}

File Guest::open(std::uint64_t node, std::uint32_t flags) {
    const auto opened = try_open(node, flags).as<fuse_open_out>();
    return {node, opened.fh, opened.open_flags};
}

void Guest::release(const File& file) {
    EXPECT_EQ(send(FUSE_RELEASE, file.node, bytes(fuse_release_in{file.handle})).error, 0);
}

Reply Guest::read(const File& file, std::uint64_t offset, std::uint32_t size) {
    return send(FUSE_READ, file.node, bytes(fuse_read_in{file.handle, offset, size}));
}

int Guest::write(const File& file, const std::string& data, fuse_write_in in) {
    in.fh = file.handle;
    in.size = static_cast<std::uint32_t>(data.size());
    const Reply reply = send(FUSE_WRITE, file.node, bytes(in) + data);
    if (reply.error == 0) {
        EXPECT_EQ(reply.as<fuse_write_out>().size, data.size());
    }
    return reply.error;
}

std::string Guest::contents(std::uint64_t node) {
    const File file = open(node, O_RDONLY);
    const Reply reply = read(file);
    EXPECT_EQ(reply.error, 0);
    release(file);
    return reply.body;
}

std::vector<std::string> Guest::list(std::uint64_t folder, bool plus) {
    const std::uint64_t handle = send(FUSE_OPENDIR, folder, bytes(fuse_open_in{})).as<fuse_open_out>().fh;
    std::vector<std::string> names;
    for (std::uint64_t offset = 0;;) {
        const Reply page =
            send(plus ? FUSE_READDIRPLUS : FUSE_READDIR, folder, bytes(fuse_read_in{handle, offset, 1024}));
        EXPECT_EQ(page.error, 0);
        if (page.body.empty()) break;
        if (names.size() > 10'000) fail("the listing does not end");
        for (std::size_t at = 0; at < page.body.size();) {
            if (plus) at += sizeof(fuse_entry_out);
            const auto item = page.as<fuse_dirent>(at);
            const std::string name = page.body.substr(at + FUSE_NAME_OFFSET, item.namelen);
            if (name != "." && name != "..") names.push_back(name);
            offset = item.off;
            at += FUSE_DIRENT_SIZE(&item);
        }
    }
    EXPECT_EQ(send(FUSE_RELEASEDIR, folder, bytes(fuse_release_in{handle})).error, 0);
    std::sort(names.begin(), names.end());
    return names;
}

int Guest::set_xattr(std::uint64_t node, const std::string& name, const std::string& value) {
    const fuse_setxattr_in in{static_cast<std::uint32_t>(value.size())};
    return send(FUSE_SETXATTR, node, bytes(in) + text(name) + value).error;
}

Reply Guest::get_xattr(std::uint64_t node, const std::string& name, std::uint32_t room) {
    return send(FUSE_GETXATTR, node, bytes(fuse_getxattr_in{room}) + text(name));
}

}  // namespace runcell::test
