#include "virtio/queue.h"

#include <atomic>
#include <bit>
#include <cstring>

#include "base/error.h"

namespace runcell::virtio {
namespace {

static_assert(std::endian::native == std::endian::little, "rings are little-endian");

struct Descriptor {
    static constexpr std::uint16_t has_next = 1;
    static constexpr std::uint16_t writable = 2;
    static constexpr std::uint16_t indirect = 4;

    std::uint64_t address;
    std::uint32_t length;
    std::uint16_t flags;
    std::uint16_t next;
};

struct UsedEntry {
    std::uint32_t head;
    std::uint32_t written;
};

// Both rings are 16 bits of flags, a 16-bit index, the entries, and a 16-bit event index.
constexpr std::size_t entries_offset = 4;
constexpr std::size_t ring_overhead = 6;
constexpr std::uint16_t no_interrupt = 1;

using Word = std::atomic_ref<std::uint16_t>;

Word word_at(std::span<std::byte> ring, std::size_t offset) {
    return Word(*reinterpret_cast<std::uint16_t*>(&ring[offset]));
}

Word flags_of(std::span<std::byte> ring) {
    return word_at(ring, 0);
}

Word index_of(std::span<std::byte> ring) {
    return word_at(ring, 2);
}

Word event_of(std::span<std::byte> ring) {
    return word_at(ring, ring.size() - 2);
}

std::uint16_t distance(std::uint16_t from, std::uint16_t to) {
    return static_cast<std::uint16_t>(to - from);
}

std::span<std::byte> aligned_slice(const GuestMemory& memory, std::uint64_t address, std::size_t size,
                                   std::size_t alignment) {
    const std::span<std::byte> bytes = memory.slice(address, size);
    if (reinterpret_cast<std::uintptr_t>(bytes.data()) % alignment != 0) {
        fail("the ring at {:#x} is not aligned to {} bytes", address, alignment);
    }
    return bytes;
}

Descriptor read_descriptor(std::span<const std::byte> table, std::size_t index) {
    if (index >= table.size() / sizeof(Descriptor)) fail("descriptor {} is outside its table", index);
    Descriptor descriptor;
    copy_once(&descriptor, &table[index * sizeof descriptor], sizeof descriptor);
    return descriptor;
}

}  // namespace

Queue::Queue(const GuestMemory& memory, const QueueState& state, std::uint64_t features, const Fd& kick,
             Interrupt interrupt, OnBroken on_broken)
    : memory_(memory),
      kick_(kick),
      interrupt_(std::move(interrupt)),
      on_broken_(std::move(on_broken)),
      features_(features),
      state_(state) {
    if ((features & feature::version_1) == 0) fail("the driver is older than virtio 1.0");
    if (!std::has_single_bit(size()) || size() > size_limit) fail("a queue cannot have {} entries", size());
    if (distance(state.next_used, state.next_available) > size()) fail("a queue's indexes are too far apart");
    descriptors_ = aligned_slice(memory, state.descriptors, size() * sizeof(Descriptor), 16);
    available_ = aligned_slice(memory, state.available, ring_overhead + size() * sizeof(std::uint16_t), 2);
    used_ = aligned_slice(memory, state.used, ring_overhead + size() * sizeof(UsedEntry), 4);
    if (has_available()) signal_event(kick_);
}

bool Queue::has_available() {
    std::uint16_t offered = index_of(available_).load();
    if (offered == state_.next_available && (features_ & feature::event_index) != 0) {
        // Ask for a kick and look again: the guest may have added a chain before it saw the request.
        event_of(used_).store(offered);
        offered = index_of(available_).load();
    }
    const int room = size() - distance(state_.next_used, state_.next_available);
    if (distance(state_.next_available, offered) > room) fail("more chains are offered than the queue holds");
    return offered != state_.next_available;
}

Chain Queue::read_chain(std::uint16_t head) const {
    Chain chain{.head = head};
    std::span<const std::byte> table = descriptors_;
    bool may_go_indirect = (features_ & feature::indirect_descriptors) != 0;
    bool writing = false;
    std::uint16_t index = head;
    for (std::size_t count = 0; count < chain_limit;) {
        const Descriptor descriptor = read_descriptor(table, index);
        const std::span<std::byte> bytes = memory_.slice(descriptor.address, descriptor.length);
        const bool last = (descriptor.flags & Descriptor::has_next) == 0;

        if ((descriptor.flags & Descriptor::indirect) != 0) {
            if (!may_go_indirect || !last) fail("an indirect descriptor is out of place");
            if (bytes.size() % sizeof(Descriptor) != 0) fail("an indirect table has {} bytes", bytes.size());
            may_go_indirect = false;
            table = bytes;
            index = 0;
            continue;
        }

        const bool writable = (descriptor.flags & Descriptor::writable) != 0;
        if (writing && !writable) fail("a readable descriptor follows a writable one");
        writing = writable;
        (writable ? chain.writable : chain.readable).append(bytes);
        if (chain.readable.size() + chain.writable.size() > UINT32_MAX) fail("a chain exceeds 4 GiB");
        if (last) return chain;
        index = descriptor.next;
        ++count;
    }
    fail("a chain loops or has more than {} descriptors", chain_limit);
}

std::optional<Chain> Queue::pop() try {
    const std::lock_guard lock(mutex_);
    if (broken_ || !has_available()) return std::nullopt;
    const std::size_t slot = state_.next_available % size();
    std::optional<Chain> chain = std::exchange(taken_back_, std::nullopt);
    if (!chain) chain = read_chain(word_at(available_, entries_offset + slot * sizeof(std::uint16_t)).load());
    ++state_.next_available;
    return chain;
} catch (const std::runtime_error& fault) {
    mark_broken(fault.what());
    return std::nullopt;
}

void Queue::unpop(std::optional<Chain> untouched) {
    const std::lock_guard lock(mutex_);
    taken_back_ = std::move(untouched);
    --state_.next_available;
}

void Queue::push(const Chain& chain, std::size_t written) {
    const std::lock_guard lock(mutex_);
    const UsedEntry entry{chain.head, static_cast<std::uint32_t>(written)};
    std::memcpy(&used_[entries_offset + state_.next_used % size() * sizeof entry], &entry, sizeof entry);
    // Sequentially consistent, so that notify reads the guest's wishes only after this is visible.
    index_of(used_).store(++state_.next_used);
    ++unannounced_;
}

void Queue::notify() {
    {
        const std::lock_guard lock(mutex_);
        const std::size_t pushed = std::exchange(unannounced_, 0);
        if (pushed == 0) return;
        if ((features_ & feature::event_index) != 0) {
            const auto newest = static_cast<std::uint16_t>(state_.next_used - 1);
            if (distance(event_of(available_).load(), newest) >= pushed) return;
        } else if ((flags_of(available_).load() & no_interrupt) != 0) {
            return;
        }
    }
    interrupt_();
}

void Queue::mark_broken(const std::string& reason) {
    {
        const std::lock_guard lock(mutex_);
        if (std::exchange(broken_, true)) return;
    }
    on_broken_(reason);
}

QueueState Queue::state() const {
    const std::lock_guard lock(mutex_);
    return state_;
}

}  // namespace runcell::virtio
