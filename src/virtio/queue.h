// A split virtqueue, from the device's side.
#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "base/archive.h"
#include "base/fd.h"
#include "base/scatter_list.h"
#include "virtio/guest_memory.h"

namespace runcell::virtio {

namespace feature {
inline constexpr std::uint64_t indirect_descriptors = 1ULL << 28;
inline constexpr std::uint64_t event_index = 1ULL << 29;
inline constexpr std::uint64_t version_1 = 1ULL << 32;

// What a transport offers on top of a device's own features.
inline constexpr std::uint64_t rings = indirect_descriptors | event_index | version_1;
}  // namespace feature

// One request. Its buffers are valid until it is pushed or the device is deactivated.
struct Chain {
    std::uint16_t head = 0;
    ScatterList readable;
    ScatterList writable;
};

// All that there is to a queue outside guest memory. A transport fills it from its registers or from a
// saved machine, so restoring a queue is constructing one, with the same checks.
struct QueueState {
    std::uint16_t size = 0;
    std::uint64_t descriptors = 0;  // These three are guest-physical addresses.
    std::uint64_t available = 0;
    std::uint64_t used = 0;
    std::uint16_t next_available = 0;
    std::uint16_t next_used = 0;

    void persist(Archive& archive) { archive(size, descriptors, available, used, next_available, next_used); }
};

// Any thread may call any method. At most size() chains are ever out at once.
class Queue {
public:
    static constexpr std::uint16_t size_limit = 1024;
    static constexpr std::size_t chain_limit = 1024;  // In descriptors; what one readv takes.

    // Runs at most once, on whichever thread found the fault.
    using OnBroken = std::function<void(const std::string& reason)>;

    using Interrupt = std::function<void()>;  // Runs on any thread.

    // Borrows the memory and the non-blocking eventfd. Throws if the rings are unsound.
    // Signals `kick` if chains are waiting already, so a device need only ever watch that.
    Queue(const GuestMemory& memory, const QueueState& state, std::uint64_t features, const Fd& kick,
          Interrupt interrupt, OnBroken on_broken);

    std::uint16_t size() const { return state_.size; }
    const GuestMemory& memory() const { return memory_; }

    // Readable when the guest has added chains. Clear it with clear_event, then pop until there is nothing:
    // only a pop that finds nothing asks the guest for the next kick.
    const Fd& kick() const { return kick_; }

    // Nothing if the queue is empty or broken. A malformed ring or chain breaks it; that never throws.
    std::optional<Chain> pop();

    // Takes back the last pop, for a queue that one thread pops. Given its chain untouched, the next pop need
    // not read it again.
    void unpop(std::optional<Chain> untouched = {});

    // Returns a chain, in any order, saying how many bytes were written to it.
    void push(const Chain& chain, std::size_t written);

    // Interrupts the guest if it wants to hear of what was pushed. Call it once after a batch.
    void notify();

    // Breaks the queue, for a device that got a request which it cannot even answer with an error.
    void mark_broken(const std::string& reason);

    QueueState state() const;  // A chain that is out is not in it: save when there is none.

private:
    bool has_available();
    Chain read_chain(std::uint16_t head) const;

    const GuestMemory& memory_;
    const Fd& kick_;
    const Interrupt interrupt_;
    const OnBroken on_broken_;
    const std::uint64_t features_;
    std::span<std::byte> descriptors_;
    std::span<std::byte> available_;
    std::span<std::byte> used_;

    mutable std::mutex mutex_;
    QueueState state_;
    std::optional<Chain> taken_back_;
    std::size_t unannounced_ = 0;  // Chains pushed since the last notify.
    bool broken_ = false;
};

}  // namespace runcell::virtio
