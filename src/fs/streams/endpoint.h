// Reaching a socket or a FIFO of the host's. This is the work of a process other than the file server, which
// can take on the caller's identity, so that the host checks its permissions and a peer sees who it is.
#pragma once

#include "base/archive.h"
#include "fs/file_system.h"

namespace runcell::fs {

struct Endpoint {
    enum class Action : std::uint32_t { connect, bind, open_fifo };

    static constexpr std::size_t group_limit = 1024;

    Action action{};
    std::int32_t how = 0;    // The socket's type, or the FIFO's access mode.
    std::uint32_t mode = 0;  // Of the file that binding makes,
    std::string name;        // and its name in the folder at `path`.
    std::uint32_t uid = 0, gid = 0;
    std::vector<std::uint32_t> groups;

    // The file server fills these in.
    bool overrides_modes = false;
    std::string path;  // From `top`. If it is empty, `top` is the file.

    void persist(Archive& archive) {
        archive(action, how, mode, name, uid, gid, groups, overrides_modes, path);
    }
};

using Broker = std::function<Fd(const Fd& top, const Endpoint&)>;

// As whoever the process is. The result does not block, and EAGAIN says to try again later. `own_descriptors`
// is /proc/self/fd, which must also be the working folder.
Fd open_endpoint(const Fd& own_descriptors, const Fd& top, const Endpoint& endpoint);

}  // namespace runcell::fs
