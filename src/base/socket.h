// Unix stream sockets, and descriptors sent over them.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"

namespace runcell {

struct UnixAddress {
    explicit UnixAddress(std::string_view name);  // A path or, if it starts with NUL, an abstract name.
    const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }

    sockaddr_un storage{.sun_family = AF_UNIX};
    socklen_t size;
};

Fd make_unix_socket(int type);
std::pair<Fd, Fd> make_socket_pair();

// The socket is named inside a folder, so the length of the folder's path does not matter.
Fd listen_at(const Fd& folder, const std::string& name);
Fd connect_at(const Fd& folder, const std::string& name);
Fd accept_connection(const Fd& listener);

// Never raises SIGPIPE. The descriptors travel with the first byte.
void send_all(const Fd& socket, std::string_view bytes, const std::vector<int>& fds = {});

// Returns 0 at the end of input, and adds any descriptors that came along to `fds`.
std::size_t receive_some(const Fd& socket, std::span<char> buffer, std::vector<Fd>& fds);

}  // namespace runcell
