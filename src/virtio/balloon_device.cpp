#include "virtio/balloon_device.h"

#include <linux/virtio_balloon.h>
#include <linux/virtio_ids.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/extent.h"

namespace runcell::virtio {
namespace {

constexpr std::uint16_t queue_count = 3;  // Inflate, deflate and report.

// Frees the pages that lie wholly inside the block. A refusal, as for locked memory, loses nothing.
void release(const iovec& block) {
    const auto page_size = static_cast<std::uintptr_t>(::getpagesize());
    const auto address = reinterpret_cast<std::uintptr_t>(block.iov_base);
    const std::uintptr_t start = round_up(address, page_size);
    const std::uintptr_t end = (address + block.iov_len) / page_size * page_size;
    if (start < end) ::madvise(reinterpret_cast<void*>(start), end - start, MADV_DONTNEED);
}

// A report's buffers are the free blocks themselves. The other queues carry nothing writable.
void serve(Queue& queue) {
    clear_event(queue.kick());
    unsigned budget = queue.size();
    for (; budget > 0; --budget) {
        const std::optional<Chain> chain = queue.pop();
        if (!chain) break;
        for (const iovec& block : chain->writable.pieces()) release(block);
        queue.push(*chain, 0);
    }
    queue.notify();
    if (budget == 0) signal_event(queue.kick());  // The rest waits its turn on the loop.
}

}  // namespace

Description BalloonDevice::describe() const {
    return {.type = VIRTIO_ID_BALLOON,
            .queues = queue_count,
            .queue_size = 32,  // Linux's longest report.
            .features = 1ULL << VIRTIO_BALLOON_F_REPORTING};
}

std::span<const std::byte> BalloonDevice::config() const {
    static constexpr virtio_balloon_config no_pages_wanted{};
    return std::as_bytes(std::span(&no_pages_wanted, 1));
}

void BalloonDevice::activate(const Activation& activation) {
    std::vector<EventLoop::Watch> watches;
    for (Queue* queue : activation.queues) {
        if (queue == nullptr) continue;
        watches.push_back(loop_.watch(queue->kick(), EPOLLIN, [queue](std::uint32_t) { serve(*queue); }));
    }
    watches_ = std::move(watches);
}

}  // namespace runcell::virtio
