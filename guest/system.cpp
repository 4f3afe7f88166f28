#include "guest/system.h"

#include <linux/mman.h>
#include <linux/random.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <ctime>

#include "base/clock.h"
#include "base/file.h"
#include "container/kernel_settings.h"

extern "C" char __executable_start[], etext[];  // NOLINT(bugprone-reserved-identifier): the linker's names.

namespace runcell::guest {
namespace {

constexpr const char* exports = "/exports";

void mount_new(const char* type, const std::string& path, const char* source = nullptr) {
    make_folders(path, 0755);
    check(::mount(source != nullptr ? source : type, path.c_str(), type, 0, nullptr), "mount", path);
}

// pivot_root refuses to leave the initramfs, so the containers' parent must have left it already.
void leave_initramfs() {
    mount_new("tmpfs", "/new");
    check(::chdir("/new"), "enter the new root");
    check(::mount(".", "/", nullptr, MS_MOVE, nullptr), "move the new root");
    check(::chroot("."), "chroot");
    check(::chdir("/"), "enter the new root");
}

void raise_limits() {
    // What a container inherits from a typical engine, where its config says nothing.
    const rlimit descriptors{1 << 20, 1 << 20};
    check(::setrlimit(RLIMIT_NOFILE, &descriptors), "raise the descriptor limit");
    const rlimit unlimited{RLIM_INFINITY, RLIM_INFINITY};
    check(::setrlimit(RLIMIT_NPROC, &unlimited), "raise the process limit");
    check(::setrlimit(RLIMIT_SIGPENDING, &unlimited), "raise the limit on pending signals");
    // On a host these keep its users from each other, and its administrator may have raised them. Here the
    // container's cgroup is the limit, so they are as high as any host has them.
    constexpr std::pair<const char*, const char*> settings[] = {
        {"fs/aio-max-nr", "2147483647"},
        {"fs/epoll/max_user_watches", "2147483647"},
        {"fs/file-max", "9223372036854775807"},
        {"fs/inotify/max_user_instances", "2147483647"},
        {"fs/inotify/max_user_watches", "2147483647"},
        {"fs/nr_open", "2147483584"},
        {"kernel/keys/maxbytes", "25000000"},
        {"kernel/keys/maxkeys", "1000000"},
        {"kernel/pid_max", "4194304"},
        {"kernel/threads-max", "4194304"},
        {"net/core/rmem_max", "2147483647"},
        {"net/core/wmem_max", "2147483647"},
        {"vm/max_map_count", "2147483647"},
        {"vm/overcommit_memory", "1"}};
    for (const auto& [name, value] : settings) write_setting(format("/proc/sys/{}", name), value);
}

// Nothing is refused if this fails, as under a kernel without our patches.
void pull_trigger(const char* path) noexcept {
    const Fd trigger(::open(path, O_WRONLY | O_CLOEXEC));
    [[maybe_unused]] const ssize_t written = ::write(trigger.get(), "1", 1);
}

// In a huge page of its own, the host can map it for a clone in one step.
void gather_own_program() noexcept {
    constexpr std::size_t huge_page = 2 << 20;
    const Fd program(::open("/proc/self/exe", O_RDONLY | O_CLOEXEC));
    // NOLINTNEXTLINE(performance-no-int-to-ptr): any aligned address that is free will do.
    void* view =
        ::mmap(reinterpret_cast<void*>(1UL << 32), huge_page, PROT_READ, MAP_SHARED, program.get(), 0);
    ::madvise(view, huge_page, MADV_COLLAPSE);
    ::munmap(view, huge_page);
    ::madvise(__executable_start, etext - __executable_start,
              MADV_POPULATE_READ);  // Collapsing has unmapped it.
}

void set_clock(std::int64_t wall_time_ns) {
    const timespec now{wall_time_ns / 1'000'000'000, wall_time_ns % 1'000'000'000};
    check(::clock_settime(CLOCK_REALTIME, &now), "set the clock");
}

}  // namespace

void prepare_system() {
    leave_initramfs();
    mount_new("devtmpfs", "/dev");
    // There is no console device, so the kernel opened no standard streams.
    const int null = open_file("/dev/null", O_RDWR).release();
    const Fd lasting = duplicate(null);
    ::close(null);
    replace_standard_streams(lasting);

    mount_new("proc", "/proc");
    mount_new("sysfs", "/sys");
    mount_new("cgroup2", "/sys/fs/cgroup");
    write_setting("/sys/fs/cgroup/cgroup.subtree_control", "+cpu +memory +pids");
    // As distributions set them.
    for (const char* name : {"protected_symlinks", "protected_hardlinks"})
        write_setting(format("/proc/sys/fs/{}", name), "1");
    container::bring_up_loopback();
    raise_limits();
    std::signal(SIGPIPE, SIG_IGN);
}

void undo_sizing_at_boot() {
    constexpr const char* no_pressure = "268435456 268435456 268435456";  // In pages.
    constexpr std::pair<const char*, const char*> settings[] = {
        {"fs/fanotify/max_user_marks", "1048576"},   {"net/ipv4/tcp_max_orphans", "262144"},
        {"net/ipv4/tcp_max_syn_backlog", "4096"},    {"net/ipv4/tcp_max_tw_buckets", "262144"},
        {"net/ipv4/tcp_mem", no_pressure},           {"net/ipv4/tcp_rmem", "4096 131072 6291456"},
        {"net/ipv4/tcp_wmem", "4096 16384 4194304"}, {"net/ipv4/udp_mem", no_pressure},
        {"vm/watermark_boost_factor", "0"}};  // Reclaim for the sake of compaction would grow the machine.
    for (const auto& [name, value] : settings) {
        if (const std::string path = format("/proc/sys/{}", name); exists(path)) write_setting(path, value);
    }
    for (const char* kind : {"cgroup", "ipc", "mnt", "net", "pid", "time", "user", "uts"})
        write_setting(format("/proc/sys/user/max_{}_namespaces", kind), "2147483647");
}

void refresh(const protocol::Seed& seed, std::int64_t wall_time_ns) {
    if (seed == protocol::Seed{}) fail("the host sent no random seed");
    struct {
        int bits = sizeof(protocol::Seed) * 8;
        int size = sizeof(protocol::Seed);
        protocol::Seed bytes;
    } entropy{.bytes = seed};
    const Fd random = open_file("/dev/urandom", O_WRONLY);
    check(::ioctl(random.get(), RNDADDENTROPY, &entropy), "add entropy");
    check(::ioctl(random.get(), RNDRESEEDCRNG), "reseed the random generator");

    set_clock(wall_time_ns);
}

void correct_clock(std::int64_t wall_time_ns) {
    const std::int64_t error_us = (wall_time_ns - wall_time().count()) / 1000;
    if (std::abs(error_us) > 500'000) return set_clock(wall_time_ns);
    const timeval slew{0, error_us};
    check(::adjtime(&slew, nullptr), "slew the clock");
}

std::string export_path(const std::string& name) {
    if (!exists(exports)) mount_new("virtiofs", exports, "runcell");
    return format("{}/{}", exports, name);
}

void prepare_for_cloning() noexcept {
    gather_own_program();
    pull_trigger("/sys/module/growing_memory/parameters/prepare_for_cloning");
}

void expire_cached_files() noexcept {
    pull_trigger("/sys/module/fuse/parameters/expire");
}

void release_closed_files() noexcept {
    pull_trigger("/sys/module/fuse/parameters/release_spares");
}

void report_to_console(std::string_view message) noexcept {
    const Fd log(::open("/dev/kmsg", O_WRONLY | O_CLOEXEC));
    const std::string line = format("<2>init: {}\n", message.substr(0, 900));
    [[maybe_unused]] const ssize_t written = ::write(log.get(), line.data(), line.size());
}

}  // namespace runcell::guest
