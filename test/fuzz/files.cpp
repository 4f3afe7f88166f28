// A guest's kernel that sends any FUSE requests for a container that is an ordinary user. Beside the
// export lies a secret, and symlinks inside lead to it. It is served as it is, or staged. Now and then the
// server is saved, and another is restored from that with some bytes changed.
#include <linux/fuse.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "base/file.h"
#include "base/socket.h"
#include "fs/fuse/abi.h"
#include "fs/fuse/server.h"
#include "fs/passthrough/passthrough.h"
#include "fs/stage/staged.h"
#include "test/fuzz/fuzzer.h"

namespace runcell::fuzz {
namespace {

constexpr std::uint32_t user = 1000;

// Small, so that no request can fill a disk. The server needs its working folder, so paths are absolute.
std::string mount_arena() {
    std::string arena = std::filesystem::temp_directory_path();
    check(::unshare(CLONE_NEWNS), "make a mount namespace");
    check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make mounts private");
    check(::mount("arena", arena.c_str(), "tmpfs", 0, "size=4m,nr_inodes=1k"), "mount", arena);
    check(::chdir("/proc/self/fd"), "enter /proc/self/fd");
    for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
    ::umask(0);
    return arena;
}

void fill(const Fd& arena, const std::string& secret) {
    const int top = arena.get();
    for (const char* folder : {"tree", "tree/d"}) check(::mkdirat(top, folder, 0777), "make", folder);
    write_all(open_file("secret", O_WRONLY | O_CREAT | O_TRUNC, 0666, top).get(), secret);
    write_all(open_file("tree/f", O_WRONLY | O_CREAT, 0666, top).get(), "roots");
    check(::symlinkat("../secret", top, "tree/s"), "link");
    check(::symlinkat("..", top, "tree/u"), "link");
    check(::mkfifoat(top, "tree/p", 0666), "make a FIFO");
    listen_at(open_folder("tree", top), "k");
}

void append(std::string& message, const auto& value) {
    message.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// Numbers and then names, as nearly every request has.
std::string any_body(Input& input) {
    std::string body;
    for (int words = input.ConsumeIntegralInRange(0, 22); words > 0; --words) {
        const auto usual = input.PickValueInArray<std::uint32_t>(
            {0, 0, 0, 0, 1, 2, 3, 4, 7, 8, 0x20, 0x10000, O_TRUNC | O_RDWR, user, 4096, S_IFCHR | 0666,
             S_IFREG | 06777, INT32_MAX, UINT32_MAX});
        append(body, usual ^ mostly_below<std::uint32_t>(input, 1));
    }
    for (int names = input.ConsumeIntegralInRange(0, 2); names > 0; --names) {
        body += input.PickValueInArray<const char*>({"d", "f", "s", "u", "p", "n", "secret", "..",
                                                     "../secret", "tree", "user.a", "trusted.a",
                                                     "security.capability", "system.posix_acl_access"});
        body += '\0';
    }
    return body + input.ConsumeBytesAsString(mostly_below<std::uint8_t>(input, 1));
}

std::string send(fs::FuseServer& server, fuse_in_header header, const std::string& body,
                 std::size_t room = 8192) {
    header.len ^= static_cast<std::uint32_t>(sizeof header + body.size());
    std::string request, reply(room, '\0');
    append(request, header);
    request += body;
    const iovec in[] = {{request.data(), 7}, {request.data() + 7, request.size() - 7}};
    const iovec out[] = {{reply.data(), room / 3}, {reply.data() + room / 3, room - room / 3}};
    fs::FuseServer::kind_of(in);
    require(server.serve(in, out) <= room, "a reply fits its room");
    return reply;
}

// So that small node ids and handles mean something from the start.
void mount_and_open(fs::FuseServer& server, std::uint64_t top) {
    std::string init, open;
    append(init, fuse_init_in{FUSE_KERNEL_VERSION,
                              FUSE_KERNEL_MINOR_VERSION,
                              0,
                              UINT32_MAX,
                              fs::abi::watched >> 32,
                              {0, 0, 8}});
    append(open, fuse_open_in{O_RDWR});
    send(server, {.opcode = FUSE_INIT}, init);
    send(server, {.opcode = FUSE_LOOKUP, .nodeid = FUSE_ROOT_ID}, {"tree", 5});
    for (const char* name : {"f", "d", "s", "u", "p", "k"})
        send(server, {.opcode = FUSE_LOOKUP, .nodeid = top}, {name, 2});
    send(server, {.opcode = FUSE_OPEN, .nodeid = top + 1}, open);
    send(server, {.opcode = FUSE_OPENDIR, .nodeid = top}, open);
    const auto open_stream = [&](std::uint64_t node, fs::Endpoint::Action action, std::uint32_t how,
                                 char name) {
        std::string body;
        append(body, fs::abi::OpenStreamIn{static_cast<std::uint32_t>(action), how, 0666});
        send(server, {.opcode = fs::abi::open_stream_opcode, .nodeid = node, .uid = user, .gid = user},
             body + name + '\0');
    };
    open_stream(top + 5, fs::Endpoint::Action::open_fifo, O_RDWR, '\0');
    open_stream(top, fs::Endpoint::Action::bind, SOCK_SEQPACKET, 'b');
    send(server, {.opcode = FUSE_LOOKUP, .nodeid = top}, {"b", 2});
    open_stream(top + 7, fs::Endpoint::Action::connect, SOCK_SEQPACKET, '\0');
}

std::shared_ptr<fs::Staged> stage_of_tree(const Fd& arena) {
    const int top = arena.get();
    for (const char* folder : {"stage", "stage/upper", "stage/work"}) ::mkdirat(top, folder, 0777);
    return std::make_shared<fs::Staged>(
        fs::StageFolders{open_folder("tree", top), open_folder("stage/upper", top),
                         open_folder("stage/work", top),
                         open_file("stage/journal", O_RDWR | O_CREAT, 0600, top)},
        8, 8);
}

using Coherence = fs::Passthrough::Coherence;

struct Served {
    Served(const Fd& arena, Coherence coherence, bool staged, bool watched) {
        if (watched) files.changes()->open(4);
        share_memory();
        files.use_broker([](const Fd& top, const fs::Endpoint& endpoint) {
            require(endpoint.uid == user && endpoint.gid == user && !endpoint.overrides_modes &&
                        std::ranges::count(endpoint.groups, user) == std::ssize(endpoint.groups),
                    "the broker acts for nobody else");
            return fs::open_endpoint(open_folder("."), top, endpoint);
        });
        files.add_export("tree", open_file("tree", O_PATH, 0, arena.get()), {{user}, {user}}, coherence);
        if (staged) server.graft("tree", stage_of_tree(arena));
    }

    void share_memory() {
        server.share_memory([this](std::uint64_t address, std::uint64_t size) {
            if (address > ram.size() || size > ram.size() - address) fs::refuse(EFAULT);
            return std::span(ram).subspan(address, size);
        });
    }

    std::vector<std::byte> ram{sizeof(std::uint64_t) * (fs::ChangeTable::slot_count + 1)};
    fs::Passthrough files{open_folder("/proc/self/fd"), 24, 8};
    fs::FuseServer server{files};
};

// All that a write would change.
std::string stamps_of(const std::string& tree) {
    std::string stamps;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(tree)) {
        const struct stat status = status_of(open_file(entry.path(), O_PATH | O_NOFOLLOW));
        stamps += format("{} {} {} {} {} {}", entry.path().native(), status.st_mode, status.st_uid,
                         status.st_size, status.st_nlink, status.st_ctim.tv_nsec);
    }
    return stamps;
}

void require_no_privilege(const std::string& tree) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(tree)) {
        struct stat status {};
        check(::lstat(entry.path().c_str(), &status), "examine a file");
        require(!(S_ISCHR(status.st_mode) && status.st_rdev != 0) && !S_ISBLK(status.st_mode),
                "no device is made");
        require((status.st_mode & S_ISUID) == 0 || status.st_uid == user,
                "no file is setuid to another user");
        require((status.st_mode & S_ISGID) == 0 || status.st_gid == user,
                "no file is setgid to another group");
        for (const char* name : {"trusted.a", "security.capability"})
            require(::lgetxattr(entry.path().c_str(), name, nullptr, 0) < 0,
                    "no privileged attribute is set");
    }
}

}  // namespace

void run(Input& input) {
    static const std::string path = mount_arena();
    static const std::string secret = format("the secret of {}", path);
    const Fd arena = open_folder(path);
    fill(arena, secret);
    const Fd sentinel = open_file("secret", O_PATH, 0, arena.get());
    const struct stat before = status_of(sentinel);
    const bool staged = input.ConsumeBool();
    const std::uint64_t tag = staged ? 1ULL << 48 : 0;
    const std::string stamps = stamps_of(path + "/tree");
    {
        const auto coherence = input.PickValueInArray({Coherence::within_a_second, Coherence::at_once});
        const bool watched = input.ConsumeIntegralInRange(0, 3) == 0;  // Ending a watch is slow.
        auto served = std::make_unique<Served>(arena, coherence, staged, watched);
        mount_and_open(served->server, staged ? tag + FUSE_ROOT_ID : FUSE_ROOT_ID + 1);
        while (input.remaining_bytes() > 0) {
            if (mostly_below<std::uint8_t>(input, 16) == 15) {
                std::string saved;
                if (!accepts([&] { saved = served->server.save([](const Fd&) {}); })) break;
                damage(saved, input);
                served.reset();
                served = std::make_unique<Served>(arena, coherence, staged, watched);
                if (!accepts([&] {
                        served->server.restore(saved, [](const Fd&) {});
                        served->share_memory();
                    }))
                    break;
            }
            // The seven numbers past the kernel's own stand for ours.
            auto opcode = mostly_below<std::uint32_t>(input, 61);
            if (opcode >= 54 && opcode < 61) opcode += fs::abi::map_opcode - 54;
            const fuse_in_header header{.len = mostly_below<std::uint32_t>(input, 1),
                                        .opcode = opcode,
                                        .nodeid = tag ^ mostly_below<std::uint64_t>(input, 12),
                                        .uid = input.ConsumeBool() ? 0 : user,
                                        .gid = input.ConsumeBool() ? 0 : user};
            const std::string reply = send(served->server, header, any_body(input),
                                           8192 >> mostly_below<std::uint8_t>(input, 1) % 14);
            served->files.changes()->publish();
            served->server.has_events();
            require(reply.find(secret) == std::string::npos, "the secret is not read");
        }
    }
    require(!staged || stamps_of(path + "/tree") == stamps, "the folder under a stage is not written");
    std::filesystem::remove_all(path + "/stage");
    const struct stat after = status_of(sentinel);
    require(after.st_mode == before.st_mode && after.st_nlink == 1 && after.st_uid == before.st_uid &&
                read_file("secret", arena.get()) == secret && list_folder(arena).size() == 2,
            "nothing outside the export changes");
    require_no_privilege(path + "/tree");
    std::filesystem::remove_all(path + "/tree");
}

}  // namespace runcell::fuzz
