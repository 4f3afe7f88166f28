// Plays the guest's kernel: sends FUSE messages, sound or not, to a server of scratch folders.
#pragma once

#include <gmock/gmock.h>

#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "base/file.h"
#include "fs/fuse/abi.h"
#include "fs/fuse/server.h"
#include "fs/passthrough/passthrough.h"
#include "test/support/scratch.h"

namespace runcell::test {

template <class T>
std::string bytes(const T& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

inline std::string text(const std::string& value) {
    return value + '\0';
}

struct Reply {
    static constexpr int none = -1;  // As an error: the server did not answer.

    int error = 0;
    std::string body;

    template <class T>
    T as(std::size_t offset = 0) const {
        if (error != 0) throw SystemError(error, "the server refused");
        if (body.size() < offset + sizeof(T)) fail("the reply has only {} bytes", body.size());
        T value;
        std::memcpy(&value, body.data() + offset, sizeof value);
        return value;
    }

    std::uint64_t node() const { return as<fuse_entry_out>().nodeid; }
};

struct File {
    std::uint64_t node, handle;
    std::uint32_t open_flags;
};

fs::Authority all_powerful();
std::string message(std::uint32_t opcode, std::uint64_t node, const std::string& body, std::uint32_t uid = 0,
                    std::uint32_t gid = 0);
std::string init_body();
struct stat host_status(const std::string& path);
std::size_t count_open_descriptors();

// Runs assertions in a child that has a mount namespace of its own.
void with_own_mounts(const std::function<void()>& body);

// Gives the process the working folder and umask that the server needs, for as long as it lives.
class Guest {
public:
    struct Options {
        fs::Authority authority = all_powerful();
        std::size_t descriptors = 64;
        std::size_t nodes = fs::Passthrough::default_node_limit;
    };

    explicit Guest(const std::string& folder) : Guest(folder, Options{}) {}
    Guest(const std::string& folder, const Options& options);
    ~Guest();

    // The message and the room for its reply are cut into uneven pieces.
    Reply send_raw(std::string request, std::size_t room = 1 << 14);
    Reply send(std::uint32_t opcode, std::uint64_t node, const std::string& body = {});

    Reply lookup(std::uint64_t folder, const std::string& name) {
        return send(FUSE_LOOKUP, folder, text(name));
    }
    std::uint64_t walk(const std::string& path);  // From the export's root; 0 if it leads nowhere.
    Reply get_attributes(std::uint64_t node) { return send(FUSE_GETATTR, node, bytes(fuse_getattr_in{})); }
    fuse_attr attributes(std::uint64_t node) { return get_attributes(node).as<fuse_attr_out>().attr; }
    std::pair<std::uint32_t, std::uint64_t> identity(std::uint64_t node) {
        return {attributes(node).flags >> fs::abi::attr_device_shift, attributes(node).ino};
    }
    int change(std::uint64_t node, const fuse_setattr_in& in) {
        return send(FUSE_SETATTR, node, bytes(in)).error;
    }

    Reply make_folder(std::uint64_t folder, const std::string& name, mode_t mode = 0755);
    Reply make_node(std::uint64_t folder, const std::string& name, mode_t mode, std::uint32_t device = 0);
    Reply link(std::uint64_t node, std::uint64_t folder, const std::string& name);
    int rename(std::uint64_t from, const std::string& old_name, std::uint64_t to, const std::string& new_name,
               unsigned flags = 0);

    Reply try_create(std::uint64_t folder, const std::string& name, mode_t mode = 0644, mode_t umask = 0,
                     std::uint32_t flags = O_RDWR);
    File create(std::uint64_t folder, const std::string& name, mode_t mode = 0644, mode_t umask = 0);
    Reply try_open(std::uint64_t node, std::uint32_t flags);
    File open(std::uint64_t node, std::uint32_t flags = O_RDWR);
    void release(const File& file);
    Reply read(const File& file, std::uint64_t offset = 0, std::uint32_t size = 8192);
    int write(const File& file, const std::string& data, fuse_write_in in = {});
    std::string contents(std::uint64_t node);
    std::vector<std::string> list(std::uint64_t folder, bool plus = false);  // Sorted, without the dots.

    int set_xattr(std::uint64_t node, const std::string& name, const std::string& value);
    Reply get_xattr(std::uint64_t node, const std::string& name, std::uint32_t room = 4096);

    fs::Passthrough files;
    fs::FuseServer server{files};
    std::uint64_t root = 0;  // Of the export "tree".
    std::uint32_t uid, gid;  // Whom requests claim to come from.

private:
    Fd old_folder_ = open_folder(".");
    mode_t old_umask_ = ::umask(0);
};

}  // namespace runcell::test

#define SKIP_UNLESS_ROOT() \
    if (::geteuid() != 0) GTEST_SKIP() << "mounting and changing owners take root"
