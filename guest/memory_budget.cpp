#include "guest/memory_budget.h"

#include <sys/socket.h>
#include <sys/timerfd.h>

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
    : loop_(loop), all_(all), first_(first), listener_(listen_for_host(protocol::memory_port)) {
    listener_watch_ = loop_.watch(listener_, EPOLLIN, [this](std::uint32_t) { accept(); });
}

std::uint64_t MemoryBudget::first_limit() const {
    return cgroup::Folders{first_.hierarchies()}.read_number("memory.max").value();
}

// Never below what the processes hold: the kernel would kill one after another until it saw the memory freed,
// the innocent too. The monitor stops the writer instead.
void MemoryBudget::enforce() {
    constexpr std::uint64_t least = 8 << 20;  // Enough for a shell to remove the files.
    constexpr std::uint64_t margin = 1 << 20;
    std::uint64_t limit = first_limit();
    is_overdrawn_ = false;
    if (files_.bytes > 0) {
        if (limit == UINT64_MAX) limit = files_.limit;
        limit = std::max(limit - std::min(limit, files_.bytes), std::min(limit, least));
        const cgroup::Folders folders{all_.hierarchies()};
        const std::uint64_t held = memory_beyond_clean_cache(folders);
        is_overdrawn_ = held > limit;
        limit = std::max(limit, std::min(folders.read_number("memory.max").value(), held + margin));
    }
    all_.update({.memory = {.limit = static_cast<std::int64_t>(limit)}});
}

void MemoryBudget::enforce_and_report(std::uint8_t flags) try {
    enforce();
    if (is_overdrawn_) flags |= protocol::HostFiles::overdrawn;
    ::send(monitor_.get(), &flags, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
} catch (const std::exception& error) {
    report_to_console(error.what());
}

void MemoryBudget::forget_host_files() {
    timer_watch_ = {};
    monitor_watch_ = {};
    monitor_ = Fd();
    files_ = {};
    enforce();
}

void MemoryBudget::accept() {
    Fd connection = accept_host(listener_);
    if (!connection) return;
    forget_host_files();
    monitor_ = std::move(connection);
    monitor_watch_ = loop_.watch(monitor_, EPOLLIN, [this](std::uint32_t) { hear_monitor(); });
    // The monitor does not notice when the host removes a file.
    timer_ = Fd(check(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "make a timer"));
    const itimerspec each_second{{1, 0}, {1, 0}};
    check(::timerfd_settime(timer_.get(), 0, &each_second, nullptr), "set a timer");
    timer_watch_ = loop_.watch(timer_, EPOLLIN, [this](std::uint32_t) {
        if (clear_event(timer_)) enforce_and_report(protocol::HostFiles::look_again);
    });
}

void MemoryBudget::hear_monitor() try {
    protocol::HostFiles news;
    if (::recv(monitor_.get(), &news, sizeof news, MSG_WAITALL) != sizeof news) return forget_host_files();
    files_ = news;
    enforce_and_report(0);
    if (news.urgent != 0) gather_free_memory();
} catch (const std::exception& error) {
    report_to_console(error.what());
}

void gather_free_memory() {
    write_setting("/proc/sys/vm/compact_memory", "1");
}

}  // namespace runcell::guest
