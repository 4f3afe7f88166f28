#include "executor/vm/monitor/tmpfs_account.h"

#include <linux/magic.h>
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/socket.h"
#include "container/cgroup/folders.h"
#include "executor/vm/memory_use.h"
#include "executor/vm/vm_settings.h"
#include "fs/file_system.h"
#include "protocol/network.h"

namespace runcell::executor::vm {
namespace {

constexpr std::uint64_t least_step = 2 * mebibyte;

std::uint64_t number_in(const Fd& file) {
    return cgroup::parse_limit(trim(read_again(file))).value_or(0);
}

std::uint64_t less(std::uint64_t from, std::uint64_t amount) {
    return from - std::min(from, amount);
}

}  // namespace

TmpfsAccount::TmpfsAccount(EventLoop& loop, const container::Cgroup& cgroup, Terms terms)
    : terms_(std::move(terms)),
      reports_(loop, protocol::guest_message_limit,
               [this](std::string_view report) { hear_guest(decode<protocol::MemoryReport>(report)); }),
      allowance_(least_step) {
    const cgroup::Folders folders{cgroup.hierarchies()};
    const std::string* folder = folders.holding("memory.stat");
    if (folder == nullptr) return;
    const bool v2 = folders.pure_v2();
    limit_file_ = open_if_exists(join_path(*folder, v2 ? "memory.max" : "memory.limit_in_bytes"), O_RDONLY);
    if (!limit_file_) return;
    usage_file_ = open_file(join_path(*folder, v2 ? "memory.current" : "memory.usage_in_bytes"), O_RDONLY);
    stat_file_ = open_file(join_path(*folder, "memory.stat"), O_RDONLY);

    // Most VMs never need the connection, so it is made when there is something to say.
    std::tie(to_guest_, far_end_) = make_socket_pair();
    set_nonblocking(to_guest_);
    reports_.attach(duplicate(to_guest_.get()));
    far_end_watch_ = loop.watch(far_end_, EPOLLIN, [this](std::uint32_t) {
        far_end_watch_ = {};
        terms_.connect_to_guest(std::move(far_end_));
    });
}

std::uint64_t TmpfsAccount::Reading::step() const {
    return std::clamp(limit / 64, least_step, 16 * mebibyte);
}

std::optional<TmpfsAccount::Reading> TmpfsAccount::measure() {
    const std::optional<std::uint64_t> own =
        limit_file_ ? finite_limit(number_in(limit_file_)) : std::nullopt;
    if (!own && (!limit_file_ || !terms_.pod_limit)) return std::nullopt;
    // On either side, so that RAM which the guest takes or returns meanwhile is never taken for files.
    const std::uint64_t ram_before = terms_.guest_ram_in_tmpfs();
    const std::string counters = read_again(stat_file_);
    const std::uint64_t ram = std::max(ram_before, terms_.guest_ram_in_tmpfs());
    const auto counter = [&](std::string_view key) { return cgroup::keyed_number(counters, key); };
    const Budget budget = terms_.budget.read();
    const std::uint64_t limit = own ? less(*own, budget.overhead()) : *terms_.pod_limit;
    const Reading now{limit, less(counter("shmem"), ram),
                      less(limit + budget.overhead(), unreclaimable_memory(counter) + budget.reserve())};
    peak_usage_ = number_in(usage_file_);
    step_ = now.step();
    return now;
}

void TmpfsAccount::tell_guest(const std::optional<Reading>& now, std::uint64_t more, bool urgent) {
    const std::uint64_t bytes = now ? (now->files + more) / now->step() * now->step() : 0;
    if (bytes == told_ && !urgent) return;
    const std::string news = frame::make(encode(protocol::HostFiles{bytes, now ? now->limit : 0, urgent}));
    // A guest that does not listen only brings its own refusals nearer.
    if (::write(to_guest_.get(), news.data(), news.size()) == std::ssize(news)) told_ = bytes;
}

void TmpfsAccount::hear_guest(const protocol::MemoryReport& report) {
    const std::lock_guard lock(mutex_);
    is_overdrawn_ = report.overdrawn;
    if (is_overdrawn_) allowance_ = 0;
    if (report.look_again) tell_guest(measure());
}

void TmpfsAccount::charge(const Growth& growth) {
    // The guest reports its free pages in rounds, two seconds apart.
    constexpr int pause_ms = 100, pauses_per_round = 20, rounds = 5;
    std::unique_lock lock(mutex_);
    for (int pauses = 0; growth.bytes > allowance_; ++pauses) {
        const std::optional<Reading> now = measure();
        if (!now) {
            allowance_ = least_step;
            return tell_guest(now);
        }
        // An overlay does not say what lies under it. There, only what has been written already is known.
        const long type = growth.file_system_type();
        const bool is_tmpfs = type == TMPFS_MAGIC;
        const bool may_be_memory =
            is_tmpfs || type == RAMFS_MAGIC || (type == OVERLAYFS_SUPER_MAGIC && now->files >= now->step());
        const std::uint64_t bytes = is_tmpfs        ? growth.bytes
                                    : may_be_memory ? std::min(growth.bytes, now->step())
                                                    : 0;

        const std::uint64_t within_limit = is_overdrawn_ ? 0 : less(now->limit, now->files + least_step);
        if ((bytes > within_limit && !growth.is_write_back) || pauses == pauses_per_round * rounds) {
            allowance_ = 0;
            tell_guest(now);
            fs::refuse(ENOMEM);
        }
        if (bytes <= now->room) {
            allowance_ = std::min(now->step(), less(within_limit, bytes));
            return tell_guest(now, is_tmpfs ? bytes : 0);
        }
        tell_guest(now, bytes, pauses % pauses_per_round == 0);
        lock.unlock();
        ::poll(nullptr, 0, pause_ms);
        lock.lock();
    }
    allowance_ -= growth.bytes;
}

// At once, or a workload that removes its files to make room would be killed for using that room.
void TmpfsAccount::refund() {
    if (told_ == 0) return;
    const std::lock_guard lock(mutex_);
    const std::uint64_t usage = number_in(usage_file_);
    peak_usage_ = std::max(peak_usage_, usage);
    if (usage + step_ < peak_usage_) tell_guest(measure());
}

}  // namespace runcell::executor::vm
