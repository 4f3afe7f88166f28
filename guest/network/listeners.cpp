#include "guest/network/listeners.h"

#include <netinet/in.h>
#include <sys/mman.h>
// After the C library's, which they defer to.
#include <linux/bpf.h>
#include <linux/inet_diag.h>
#include <linux/sock_diag.h>

#include <atomic>
#include <set>

#include "base/file.h"
#include "container/bpf.h"
#include "net/netlink/netlink.h"

namespace runcell::guest {
namespace {

constexpr std::uint32_t page_size = 4096;

Fd make_bell() {
    const auto describe = [](bpf_attr& map) {
        map.map_type = BPF_MAP_TYPE_RINGBUF;
        map.max_entries = page_size;
    };
    return Fd(container::bpf::call(BPF_MAP_CREATE, "make a BPF ring", describe).result);
}

Fd load_ringer(const Fd& bell) {
    constexpr std::uint8_t load = BPF_LDX | BPF_MEM | BPF_W, set = BPF_ALU64 | BPF_MOV | BPF_K;
    constexpr std::uint8_t skip_if_equal = BPF_JMP | BPF_JEQ, skip_unless_equal = BPF_JMP | BPF_JNE;
    constexpr std::uint8_t call = BPF_JMP | BPF_CALL;
    const bpf_insn program[] = {
        {load, 2, 1, offsetof(bpf_sock_ops, op)},
        {skip_if_equal, 2, 0, 4, BPF_SOCK_OPS_TCP_LISTEN_CB},
        // A change of state matters if the old one was listening.
        {skip_unless_equal, 2, 0, 13, BPF_SOCK_OPS_STATE_CB},
        {load, 2, 1, offsetof(bpf_sock_ops, args)},
        {skip_unless_equal, 2, 0, 11, BPF_TCP_LISTEN},
        {BPF_JMP | BPF_JA, 0, 0, 2},
        // A new listener is asked to report those.
        {set, 2, 0, 0, BPF_SOCK_OPS_STATE_CB_FLAG},
        {call, 0, 0, 0, BPF_FUNC_sock_ops_cb_flags_set},
        // Ring, with a word from the stack.
        {BPF_ST | BPF_MEM | BPF_DW, 10, 0, -8},
        {BPF_LD | BPF_DW, 1, BPF_PSEUDO_MAP_FD, 0, bell.get()},
        {},
        {BPF_ALU64 | BPF_MOV | BPF_X, 2, 10},
        {BPF_ALU64 | BPF_ADD, 2, 0, 0, -8},
        {set, 3, 0, 0, 8},
        {set, 4, 0, 0, BPF_RB_FORCE_WAKEUP},
        {call, 0, 0, 0, BPF_FUNC_ringbuf_output},
        // Let the socket go on.
        {set, 0, 0, 0, 1},
        {BPF_JMP | BPF_EXIT},
    };
    return container::bpf::load(BPF_PROG_TYPE_SOCK_OPS, "runcell_listen", program);
}

}  // namespace

ListenerWatch::ListenerWatch(EventLoop& loop, std::function<void()> on_change) : bell_(make_bell()) {
    container::bpf::attach(load_ringer(bell_), open_folder("/sys/fs/cgroup"), BPF_CGROUP_SOCK_OPS);
    watch_ = loop.watch(bell_, EPOLLIN, [this, on_change = std::move(on_change)](std::uint32_t) {
        silence();
        on_change();
    });
}

// The ring's first page has the reader's position and its second the writer's. They are mapped only for
// the moment, so that no fork pays for them.
void ListenerWatch::silence() const {
    const auto map = [&](int protection, off_t offset) {
        void* page = ::mmap(nullptr, page_size, protection, MAP_SHARED, bell_.get(), offset);
        if (page == MAP_FAILED) throw SystemError(errno, "map a BPF ring");
        return static_cast<std::uint64_t*>(page);
    };
    std::uint64_t* const reader = map(PROT_READ | PROT_WRITE, 0);
    std::uint64_t* const writer = map(PROT_READ, page_size);
    std::atomic_ref(*reader).store(std::atomic_ref(*writer).load());
    for (void* page : {reader, writer}) ::munmap(page, page_size);
}

std::vector<protocol::Endpoint> listening_endpoints() {
    using namespace net::netlink;
    const Socket diagnostics(NETLINK_SOCK_DIAG);
    std::set<protocol::Endpoint> found;
    for (const std::uint8_t family : {std::uint8_t{AF_INET}, std::uint8_t{AF_INET6}}) {
        const inet_diag_req_v2 request{
            .sdiag_family = family, .sdiag_protocol = IPPROTO_TCP, .idiag_states = 1 << BPF_TCP_LISTEN};
        for (const std::string& reply : diagnostics.dump(SOCK_DIAG_BY_FAMILY, bytes_of(request))) {
            const auto socket = front<inet_diag_msg>(reply);
            protocol::Endpoint endpoint{
                .port = ntohs(socket.id.idiag_sport),
                .is_v6 = family == AF_INET6,
                .v6_only = front<std::uint8_t>(Attributes(reply, sizeof socket)[INET_DIAG_SKV6ONLY])};
            std::memcpy(endpoint.address.data(), socket.id.idiag_src, endpoint.address.size());
            found.insert(endpoint);
        }
    }
    return {found.begin(), found.end()};
}

}  // namespace runcell::guest
