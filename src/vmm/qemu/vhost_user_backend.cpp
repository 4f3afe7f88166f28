#include "vmm/qemu/vhost_user_backend.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/virtio_ids.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>

#include "base/socket.h"

namespace runcell::vmm::qemu {

using namespace vhost_user;

namespace {

// QEMU keeps the event queue of a vsock device to itself, and the configuration of the others.
std::size_t served_queues(const virtio::Description& device) {
    return device.type == VIRTIO_ID_VSOCK ? 2 : device.queues;
}

std::uint64_t protocol_features(const virtio::Description& device) {
    return device.type == VIRTIO_ID_VSOCK ? config_protocol_feature : 0;
}

std::uint16_t ring_number(std::uint32_t value) {
    if (value > UINT16_MAX) fail("{} is too large for a ring", value);
    return static_cast<std::uint16_t>(value);
}

// Of the files that have no inode of their own, an eventfd is the one that takes a write of zero.
const Fd& sole_event(const std::vector<Fd>& fds) {
    struct statfs file_system {};
    if (fds.size() != 1 || ::fstatfs(fds[0].get(), &file_system) < 0 ||
        file_system.f_type != ANON_INODE_FS_MAGIC || ::eventfd_write(fds[0].get(), 0) < 0) {
        fail("expected one eventfd");
    }
    set_nonblocking(fds[0]);
    return fds[0];
}

}  // namespace

VhostUserBackend::VhostUserBackend(EventLoop& loop, Fd socket, virtio::Device& device,
                                   std::uint64_t memory_bytes, virtio::Queue::OnBroken on_fault)
    : socket_(std::move(socket)),
      device_(device),
      description_(device.describe()),
      memory_bytes_(memory_bytes),
      on_fault_(std::move(on_fault)),
      rings_(served_queues(description_)) {
    set_nonblocking(socket_);
    watch_ = loop.watch(socket_, 0, [this](std::uint32_t) {
        try {
            receive();
        } catch (const std::exception& fault) {
            watch_.set_events(0);
            deactivate();
            on_fault_(format("vhost-user: {}", fault.what()));
        }
    });
}

VhostUserBackend::~VhostUserBackend() {
    deactivate();
}

void VhostUserBackend::start() {
    watch_.set_events(EPOLLIN);
}

// Never reads past a message, so that descriptors stay with the one that brought them.
void VhostUserBackend::receive() {
    const auto header = [this] {
        return decode<Header>(std::string_view(message_).substr(0, sizeof(Header)));
    };
    const auto missing = [&] {
        return sizeof(Header) + (message_.size() < sizeof(Header) ? 0 : header().size) - message_.size();
    };

    char buffer[payload_limit];
    const std::size_t count = receive_some(socket_, {buffer, missing()}, message_fds_);
    if (count == 0) return watch_.set_events(0);
    message_.append(buffer, count);
    if (!message_fds_.empty() && !message_fds_.back()) throw SystemError(EMFILE, "receive descriptors");
    if (message_fds_.size() > region_limit) fail("a message has too many descriptors");
    if (missing() > payload_limit) fail("a message of {} bytes is too long", header().size);
    if (missing() > 0) return;

    if (header().flags != version) fail("a message has the flags {:#x}", header().flags);
    handle(header().request, std::string_view(message_).substr(sizeof(Header)), message_fds_);
    message_.clear();
    message_fds_.clear();
}

void VhostUserBackend::handle(Request request, std::string_view payload, const std::vector<Fd>& fds) {
    switch (request) {
    case Request::get_features:
        return reply(request, encode(offered_features()));
    case Request::set_features:
        features_ = decode<std::uint64_t>(payload);
        if ((features_ & ~offered_features()) != 0) fail("the features {:#x} were not offered", features_);
        return;
    case Request::get_protocol_features:
        return reply(request, encode(protocol_features(description_)));
    case Request::get_config:
        return reply(request, read_config(payload));
    case Request::set_memory_table:
        return set_memory_table(payload, fds);
    case Request::set_ring_size: {
        const auto [index, size] = decode<RingValue>(payload);
        idle_ring(index).state.size = ring_number(size);
        return;
    }
    case Request::set_ring_base: {
        const auto [index, base] = decode<RingValue>(payload);
        virtio::QueueState& state = idle_ring(index).state;
        state.next_available = state.next_used = ring_number(base);
        return;
    }
    case Request::set_ring_addresses:
        return set_ring_addresses(decode<RingAddresses>(payload));
    case Request::set_ring_kick:
        return set_ring_kick(decode<std::uint64_t>(payload), fds);
    case Request::set_ring_call:
        return set_ring_call(decode<std::uint64_t>(payload), fds);
    case Request::set_ring_enabled:
        return set_ring_enabled(decode<RingValue>(payload));
    case Request::get_ring_base:
        return reply(request, encode(stop_ring(decode<RingValue>(payload).index)));
    case Request::set_owner:              // The socket has one peer.
    case Request::set_protocol_features:  // None of ours changes how a message is read.
    case Request::set_ring_error:         // Faults go to on_fault.
        return;
    }
    fail("request {} is not supported", static_cast<std::uint32_t>(request));
}

// A full socket is an error: QEMU waits for each reply before it goes on.
void VhostUserBackend::reply(Request request, std::string_view payload) const {
    const Header header{request, version | reply_flag, static_cast<std::uint32_t>(payload.size())};
    send_all(socket_, encode(header).append(payload));
}

std::uint64_t VhostUserBackend::offered_features() const {
    return description_.features | virtio::feature::rings | has_protocol_features;
}

std::string VhostUserBackend::read_config(std::string_view payload) const {
    const auto range = decode<ConfigRange>(payload.substr(0, sizeof(ConfigRange)));
    const std::span<const std::byte> config = device_.config();
    if (range.offset > config.size() || range.size > config.size() - range.offset) {
        fail("{} bytes at {} are outside the configuration", range.size, range.offset);
    }
    return encode(range).append(reinterpret_cast<const char*>(config.data()) + range.offset, range.size);
}

void VhostUserBackend::set_memory_table(std::string_view payload, const std::vector<Fd>& files) {
    if (active_) fail("guest RAM changed under a running device");
    Archive archive(payload);
    MemoryTable table{};
    archive(table);
    if (table.regions > region_limit) fail("guest RAM has {} regions", table.regions);
    std::vector<Region> regions(table.regions);
    for (Region& region : regions) archive(region);
    memory_ = SharedMemory(std::move(regions), files, memory_bytes_);
    if (!files.empty())
        check(::dup3(files.front().get(), memory_file_.get(), O_CLOEXEC), "keep guest RAM's file");
}

std::uint64_t VhostUserBackend::backed_memory() const {
    struct statx status {};
    check(::statx(memory_file_.get(), "", AT_EMPTY_PATH, STATX_BLOCKS, &status), "inspect guest RAM");
    return status.stx_blocks * 512;
}

void VhostUserBackend::set_ring_addresses(const RingAddresses& addresses) {
    virtio::QueueState& state = idle_ring(addresses.index).state;
    state.descriptors = memory_.guest_address(addresses.descriptors);
    state.available = memory_.guest_address(addresses.available);
    state.used = memory_.guest_address(addresses.used);
}

// QEMU changes this descriptor after the ring has started, and forgets what the old one was told.
void VhostUserBackend::set_ring_call(std::uint64_t index, const std::vector<Fd>& fds) {
    const Fd& call = ring(index & ~no_descriptor_flag).call;
    const Fd unheard = (index & no_descriptor_flag) != 0 ? make_event() : Fd();
    check(::dup3((unheard ? unheard : sole_event(fds)).get(), call.get(), O_CLOEXEC), "replace an eventfd");
    if (active_) signal_event(call);
}

// The last step in describing a ring. QEMU enables a network device's rings before it describes them.
void VhostUserBackend::set_ring_kick(std::uint64_t index, const std::vector<Fd>& fds) {
    idle_ring(index).kick = duplicate(sole_event(fds).get());
    if (std::ranges::all_of(rings_, [](const Ring& ring) { return ring.enabled && ring.kick; })) activate();
}

// For other devices it first describes the rings that the driver uses, and then enables every ring.
void VhostUserBackend::set_ring_enabled(const RingValue& message) {
    ring(message.index).enabled = message.value != 0;
    if (!std::ranges::all_of(rings_, &Ring::enabled)) return deactivate();
    const auto described = [](const Ring& ring) { return static_cast<bool>(ring.kick); };
    if (!active_ && std::ranges::any_of(rings_, described)) activate();
}

RingValue VhostUserBackend::stop_ring(std::uint32_t index) {
    Ring& stopped = ring(index);
    deactivate();
    stopped.enabled = false;
    stopped.kick = Fd();
    return {index, stopped.state.next_available};
}

VhostUserBackend::Ring& VhostUserBackend::ring(std::uint64_t index) {
    if (index >= rings_.size()) fail("there is no ring {}", index);
    return rings_[index];
}

VhostUserBackend::Ring& VhostUserBackend::idle_ring(std::uint64_t index) {
    if (active_) fail("ring {} changed under a running device", index);
    return ring(index);
}

void VhostUserBackend::activate() {
    virtio::Activation activation{features_ & ~has_protocol_features};
    activation.queues.resize(description_.queues);
    for (std::size_t index = 0; index < rings_.size(); ++index) {
        Ring& ring = rings_[index];
        if (!ring.kick) continue;
        activation.queues[index] = &ring.queue.emplace(
            memory_.guest(), ring.state, features_, ring.kick, [&ring] { signal_event(ring.call); },
            on_fault_);
    }
    device_.activate(activation);
    active_ = true;
}

void VhostUserBackend::deactivate() {
    if (std::exchange(active_, false)) device_.deactivate();
    for (Ring& ring : rings_) {
        if (ring.queue) ring.state = ring.queue->state();
        ring.queue.reset();
    }
}

}  // namespace runcell::vmm::qemu
