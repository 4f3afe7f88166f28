#include "guest/memory_budget.h"

#include "base/file.h"
#include "container/cgroup/folders.h"
#include "guest/system.h"
#include "guest/vsock.h"

namespace runcell::guest {
namespace {

std::uint64_t memory_beyond_clean_cache(const cgroup::Folders& folders) {
    const std::string counters = folders.read("memory.stat").value();
    const auto count = [&](std::string_view key) { return cgroup::keyed_number(counters, key); };
    const std::uint64_t held =
        folders.read_number("memory.current").value() + count("file_dirty") + count("file_writeback");
    return held - std::min(held, count("active_file") + count("inactive_file") + count("slab_reclaimable"));
}

}  // namespace

MemoryBudget::MemoryBudget(EventLoop& loop, const container::Cgroup& all, const container::Cgroup& first)
    : all_(all),
      first_(first),
      listener_(listen_for_host(protocol::memory_port)),
      listener_watch_(loop.watch(listener_, EPOLLIN, [this](std::uint32_t) { accept(); })),
      monitor_(
          loop, protocol::reply_limit,
          [this](std::string_view news) {
              files_ = decode<protocol::HostFiles>(news);
              review(false, files_.urgent);
          },
          [this] { forget_host_files(); }),
      timer_(loop, [this] { review(true, false); }) {
    monitor_.on_unknown = [](const UnknownData& cause) { report_to_console(cause.what()); };
}

std::uint64_t MemoryBudget::first_limit() const {
    return cgroup::Folders{first_.hierarchies()}.read_number("memory.max").value();
}

// Never below what the processes hold: the kernel would kill one after another until it saw the memory freed,
// the innocent too. The monitor stops the writer instead.
bool MemoryBudget::enforce() {
    constexpr std::uint64_t least = 8 << 20;  // Enough for a shell to remove the files.
    constexpr std::uint64_t margin = 1 << 20;
    std::uint64_t limit = first_limit();
    bool is_overdrawn = false;
    if (files_.bytes > 0) {
        if (limit == UINT64_MAX) limit = files_.limit;
        limit = std::max(limit - std::min(limit, files_.bytes), std::min(limit, least));
        const cgroup::Folders folders{all_.hierarchies()};
        const std::uint64_t held = memory_beyond_clean_cache(folders);
        is_overdrawn = held > limit;
        limit = std::max(limit, std::min(folders.read_number("memory.max").value(), held + margin));
    }
    all_.update({.memory = {.limit = static_cast<std::int64_t>(limit)}});
    return is_overdrawn;
}

void MemoryBudget::review(bool look_again, bool urgent) try {
    monitor_.send(protocol::MemoryReport{enforce(), look_again});
    if (urgent) gather_free_memory();
} catch (const std::exception& error) {
    report_to_console(error.what());
}

void MemoryBudget::forget_host_files() try {
    timer_.stop();
    monitor_.detach();
    files_ = {};
    enforce();
} catch (const std::exception& error) {
    report_to_console(error.what());
}

void MemoryBudget::accept() {
    Fd connection = accept_host(listener_);
    if (!connection) return;
    forget_host_files();
    monitor_.attach(std::move(connection));
    timer_.fire_every(std::chrono::seconds(1));  // The monitor does not notice when the host removes a file.
}

void gather_free_memory() {
    write_setting("/proc/sys/vm/compact_memory", "1");
}

}  // namespace runcell::guest
