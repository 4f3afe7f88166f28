#include "fs/streams/streams.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"

namespace runcell::fs {
namespace {

using Kind = Streams::Kind;
using Stream = Streams::Stream;

// It leaves no room for descriptors, so the kernel closes any that are sent.
struct Credentials {
    std::size_t size = CMSG_LEN(sizeof(ucred));  // As cmsghdr, which cannot be a member.
    int level = SOL_SOCKET, type = SCM_CREDENTIALS;
    ucred sender{};
};

msghdr message_of(Buffers data) {
    return {.msg_iov = const_cast<iovec*>(data.data()), .msg_iovlen = data.size()};
}

// A receiver that asks who sent it would otherwise be told of the file server, which is root.
std::uint64_t send(const Stream& stream, Buffers data) {
    const int file = stream.file->get();
    if (stream.kind == Kind::fifo)
        return check(::pwritev2(file, data.data(), static_cast<int>(data.size()), -1, 0), "write");
    Credentials credentials{.sender = {::getpid(), stream.own.uid, stream.own.gid}};
    msghdr message = message_of(data);
    message.msg_control = &credentials;
    message.msg_controllen = sizeof credentials;
    return check(::sendmsg(file, &message, MSG_NOSIGNAL), "send");
}

StreamAnswer receive(const Stream& stream, Buffers data, int flags) {
    const int file = stream.file->get();
    if (stream.kind == Kind::fifo)
        return {static_cast<std::uint64_t>(
            check(::readv(file, data.data(), static_cast<int>(data.size())), "read"))};
    Credentials credentials{.sender = {0, stream.peer.uid, stream.peer.gid}};
    msghdr message = message_of(data);
    if (stream.kind == Kind::bound_for_datagrams) {
        message.msg_control = &credentials;
        message.msg_controllen = sizeof credentials;
    }
    const std::uint64_t size =
        check(::recvmsg(file, &message, stream.kind == Kind::bytes ? flags : flags | MSG_TRUNC), "receive");
    return {size, credentials.sender.uid, credentials.sender.gid,
            static_cast<std::uint32_t>(message.msg_flags & (MSG_TRUNC | MSG_CTRUNC))};
}

std::uint64_t events_of(const Fd& file) {
    pollfd wanted{file.get(), POLLIN | POLLRDNORM | POLLOUT | POLLWRNORM | POLLRDHUP};
    check(uninterrupted([&] { return ::poll(&wanted, 1, 0); }), "poll");
    return static_cast<std::uint16_t>(wanted.revents);
}

// Only a read tells whether an empty FIFO has a writer. One into constant memory cannot take any data.
bool has_had_writer(const Fd& fifo) {
    static constexpr char unwritable = 1;
    const iovec nowhere{const_cast<char*>(&unwritable), 1};
    return ::readv(fifo.get(), &nowhere, 1) != 0 || (events_of(fifo) & POLLHUP) != 0;
}

}  // namespace

StreamAnswer Streams::add(Handle handle, Stream stream) {
    if (!edges_) {
        Fd made(check(::epoll_create1(EPOLL_CLOEXEC), "watch a stream"));
        changes_.add_to_alarm(made);
        edges_ = std::move(made);
    }
    epoll_event wanted{EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET,
                       {.u64 = static_cast<std::uint64_t>(handle)}};
    check(::epoll_ctl(edges_.get(), EPOLL_CTL_ADD, stream.file->get(), &wanted), "watch a stream");
    if (stream.kind != Kind::fifo) {
        ucred peer{};
        socklen_t size = sizeof peer;
        check(::getsockopt(stream.file->get(), SOL_SOCKET, SO_PEERCRED, &peer, &size), "ask who the peer is");
        stream.peer = {peer.uid, peer.gid};
    }
    const ActingAs::Ids peer = streams_.insert_or_assign(handle, std::move(stream)).first->second.peer;
    return {static_cast<std::uint64_t>(handle), peer.uid, peer.gid};
}

StreamAnswer Streams::accept(const Stream& listener, Handle handle) {
    if (!budget_.can_hold_another()) refuse(ENFILE);
    Stream accepted = listener;
    accepted.file = budget_.adopt(
        Fd(check(::accept4(listener.file->get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC), "accept")));
    return add(handle, std::move(accepted));
}

StreamAnswer Streams::call(Handle handle, const StreamCall& call, Handle for_accepted) {
    const auto found = streams_.find(handle);
    if (found == streams_.end()) refuse(EBADF);
    const Stream& stream = found->second;
    const Fd& file = *stream.file;
    switch (call.kind) {
        using enum StreamCall::Kind;
    case close:
        streams_.erase(found);
        ready_.erase(handle);
        return {};
    case send:
        return {fs::send(stream, call.data)};
    case receive:
    case peek:
        return fs::receive(stream, call.data, call.kind == peek ? MSG_PEEK : 0);
    case poll:
        return {events_of(file)};
    case count_unread: {
        int count = 0;
        check(::ioctl(file.get(), FIONREAD, &count), "count what is unread");
        return {static_cast<std::uint64_t>(count)};
    }
    case accept:
        return this->accept(stream, for_accepted);
    case shut_down:
        check(::shutdown(file.get(), call.how), "shut down");
        return {};
    case find_writer:
        if (stream.kind != Kind::fifo) refuse(EINVAL);
        if (!has_had_writer(file)) refuse(EAGAIN);
        return {};
    }
    refuse(EINVAL);
}

void Streams::close_all_of(const std::function<bool(const Stream&)>& chooses) {
    if (std::erase_if(streams_, [&](const auto& entry) { return chooses(entry.second); }) > 0) wake_all();
}

bool Streams::collect() {
    epoll_event edges[64];
    const int count = edges_ ? ::epoll_wait(edges_.get(), edges, std::size(edges), 0) : 0;
    for (const epoll_event& edge : std::span(edges, std::max(count, 0))) {
        if (const Handle handle{edge.data.u64}; streams_.contains(handle)) ready_.insert(handle);
    }
    return !ready_.empty();
}

void Streams::take(const std::function<bool(const FileEvent&)>& has_room, std::vector<FileEvent>& taken) {
    for (; !ready_.empty(); ready_.erase(ready_.begin())) {
        const FileEvent event{NodeId{static_cast<std::uint64_t>(*ready_.begin())}};
        if (!has_room(event)) return;
        taken.push_back(event);
    }
}

}  // namespace runcell::fs
