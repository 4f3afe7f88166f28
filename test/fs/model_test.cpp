// Plays the same random operations on the server and on a plain folder, and compares what they do.
#include <sys/xattr.h>
#include <unistd.h>

#include <map>
#include <random>

#include "base/path.h"
#include "base/text.h"
#include "test/fs/guest.h"

namespace runcell::test {
namespace {

int error_of(long result) {
    return result < 0 ? errno : 0;
}

// Everything about a tree that both sides must agree on.
void describe_tree(const std::string& root, const std::string& path,
                   std::map<std::string, std::string>& found) {
    const std::string full = root + path;
    const struct stat status = host_status(full);
    char note[16];
    const ssize_t size = std::max<ssize_t>(::getxattr(full.c_str(), "user.note", note, sizeof note), 0);
    found[path] = format("{:o} {} {} {}", status.st_mode, status.st_nlink, std::string(note, size),
                         S_ISREG(status.st_mode) ? read_file(full) : "");
    if (!S_ISDIR(status.st_mode)) return;
    for (const std::string& name : list_folder(open_folder(full)))
        describe_tree(root, format("{}/{}", path, name), found);
}

class RandomOperations : public testing::TestWithParam<unsigned> {
protected:
    struct Pair {
        File served;
        Fd plain;
    };

    unsigned below(std::size_t limit) { return static_cast<unsigned>(random() % limit); }

    // A name in a folder that exists. The guest's kernel resolves the rest of a path by itself.
    std::string pick_path() {
        std::string path;
        struct stat status {};
        do {
            path += format("/{}", "abcde"[below(5)]);
        } while (below(4) != 0 && ::stat((plain.path() + path).c_str(), &status) == 0 &&
                 S_ISDIR(status.st_mode));
        return path;
    }

    // Like a kernel, it goes on using the ids of folders that it has seen, however they were moved.
    std::uint64_t folder_node(const std::string& path) {
        if (path == "/") return guest.root;
        const ino_t inode = host_status(plain.path() + path).st_ino;
        if (!folders.contains(inode)) folders[inode] = guest.walk(path);
        return folders[inode];
    }

    void change_names() {
        const std::string path = pick_path(), other = pick_path();
        const std::string host = plain.path() + path, other_host = plain.path() + other;
        const std::string name = file_name(path), other_name = file_name(other);
        const std::uint64_t folder = folder_node(parent_path(path)),
                            other_folder = folder_node(parent_path(other));
        const std::uint64_t node = guest.lookup(folder, name).node();
        ASSERT_EQ(node != 0, exists(host));
        const unsigned value = below(0100);

        switch (below(10)) {
        case 0:
            ASSERT_EQ(guest.make_folder(folder, name).error, error_of(::mkdir(host.c_str(), 0755)));
            if (node == 0) folders.erase(host_status(host).st_ino);  // The number may have been another's.
            break;
        case 1:
            ASSERT_EQ(guest.send(FUSE_RMDIR, folder, text(name)).error, error_of(::rmdir(host.c_str())));
            break;
        case 2:
            ASSERT_EQ(guest.send(FUSE_UNLINK, folder, text(name)).error, error_of(::unlink(host.c_str())));
            break;
        case 3:
        case 4:
            ASSERT_EQ(guest.rename(folder, name, other_folder, other_name, value % 3),
                      error_of(::renameat2(AT_FDCWD, host.c_str(), AT_FDCWD, other_host.c_str(), value % 3)));
            break;
        case 5:
            if (node == 0) break;
            ASSERT_EQ(guest.link(node, other_folder, other_name).error,
                      error_of(::link(host.c_str(), other_host.c_str())));
            break;
        case 6:
            if (node == 0) break;
            ASSERT_EQ(guest.change(node, {.valid = FATTR_MODE, .mode = 0700 | value}),
                      error_of(::chmod(host.c_str(), 0700 | value)));
            ASSERT_EQ(guest.set_xattr(node, "user.note", other_name),
                      error_of(::setxattr(host.c_str(), "user.note", other_name.data(), 1, 0)));
            break;
        case 7:
            ASSERT_EQ(guest.list(folder, value % 2 == 0), list_folder(open_folder(parent_path(host))));
            break;
        default:
            if (open_files.size() == 6) break;
            Fd file(::open(host.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644));
            if (file)
                open_files.push_back(
                    {node == 0 ? guest.create(folder, name) : guest.open(node), std::move(file)});
        }
    }

    void use_open_file() {
        const auto pair = open_files.begin() + below(open_files.size());
        const int fd = pair->plain.get();
        const unsigned offset = below(3000);
        std::string data(below(2000) + 1, static_cast<char>('a' + below(26)));

        switch (below(5)) {
        case 0:
            ASSERT_EQ(guest.write(pair->served, data, {.offset = offset}),
                      error_of(::pwrite(fd, data.data(), data.size(), offset)));
            break;
        case 1:
            ASSERT_EQ(guest.change(pair->served.node, {.valid = FATTR_SIZE, .size = offset}),
                      error_of(::ftruncate(fd, offset)));
            break;
        case 2:
            data.assign(500, '\0');
            data.resize(check(::pread(fd, data.data(), data.size(), offset), "read"));
            ASSERT_EQ(guest.read(pair->served, offset, 500).body, data);
            break;
        case 3:
            ASSERT_EQ(guest.attributes(pair->served.node).nlink, status_of(pair->plain).st_nlink);
            ASSERT_EQ(guest.attributes(pair->served.node).size, status_of(pair->plain).st_size);
            break;
        default:
            guest.release(pair->served);
            open_files.erase(pair);
        }
    }

    Scratch served, plain;
    Guest guest{served.path(), {.descriptors = 16}};
    std::mt19937 random{GetParam()};
    std::map<ino_t, std::uint64_t> folders;
    std::vector<Pair> open_files;
};

TEST_P(RandomOperations, LeaveTheSameTreeAsOnAPlainFolder) {
    for (int step = 0; step < 3000; ++step) {
        ASSERT_NO_FATAL_FAILURE(open_files.empty() || below(2) == 0 ? change_names() : use_open_file())
            << "at step " << step;
    }
    std::map<std::string, std::string> expected, actual;
    describe_tree(plain.path(), "", expected);
    describe_tree(served.path(), "", actual);
    EXPECT_GT(expected.size(), 5);
    EXPECT_EQ(actual, expected);
}

INSTANTIATE_TEST_SUITE_P(Seeded, RandomOperations, testing::Values(1, 2, 3, 4));

}  // namespace
}  // namespace runcell::test
