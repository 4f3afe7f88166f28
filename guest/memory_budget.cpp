#include "guest/memory_budget.h"

#include <sys/socket.h>
#include <sys/timerfd.h>

#include "base/file.h"
#include "container/cgroup/folders.h"
#include "guest/system.h"
#include "guest/vsock.h"

namespace runcell::guest {

MemoryBudget::MemoryBudget(EventLoop& loop, const container::Cgroup& all, const container::Cgroup& first)
    : loop_(loop), all_(all), first_(first), listener_(listen_for_host(protocol::memory_port)) {
    listener_watch_ = loop_.watch(listener_, EPOLLIN, [this](std::uint32_t) { accept(); });
}

std::uint64_t MemoryBudget::first_limit() const {
    return cgroup::Folders{first_.hierarchies()}.read_number("memory.max").value();
}

void MemoryBudget::enforce() const {
    constexpr std::uint64_t least = 8 << 20;  // Enough for a shell to remove the files.
    std::uint64_t limit = first_limit();
    if (files_.bytes > 0) {
        if (limit == UINT64_MAX) limit = files_.limit;
        limit = std::max(limit - std::min(limit, files_.bytes), std::min(limit, least));
    }
    all_.update({.memory = {.limit = static_cast<std::int64_t>(limit)}});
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
        if (clear_event(timer_) && files_.bytes > 0)
            ::send(monitor_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
    });
}

void MemoryBudget::hear_monitor() try {
    protocol::HostFiles news;
    if (::recv(monitor_.get(), &news, sizeof news, MSG_WAITALL) != sizeof news) return forget_host_files();
    files_ = news;
    enforce();
    if (news.urgent != 0) gather_free_memory();
} catch (const std::exception& error) {
    report_to_console(error.what());
}

void gather_free_memory() {
    write_setting("/proc/sys/vm/compact_memory", "1");
}

}  // namespace runcell::guest
