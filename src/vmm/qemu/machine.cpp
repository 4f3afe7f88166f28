#include "vmm/qemu/machine.h"

#include <linux/virtio_ids.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <list>
#include <mutex>

#include "base/file.h"
#include "base/socket.h"
#include "base/text.h"
#include "sandbox/jail.h"
#include "vmm/console_tail.h"
#include "vmm/kvm/arch.h"
#include "vmm/qemu/command_line.h"
#include "vmm/qemu/vhost_user_backend.h"

namespace runcell::vmm::qemu {
namespace {

using sandbox::Jail;
using sandbox::JailedProgram;

constexpr std::chrono::seconds load_deadline(60);

bool is_network(const virtio::Device* device) {
    return device->describe().type == VIRTIO_ID_NET;
}

// QEMU asks each device for its features as it builds the machine, after reading all its files and before
// running any guest instruction. Leaving the question unanswered holds the guest back until start().
class QemuMachine final : public Machine {
public:
    QemuMachine(const MachineConfig& config, EventLoop& loop) : on_stop_(config.on_stop) {
        start_qemu(config, loop);
        wait_until_loaded(config, loop);
        jail_->empty_root();
        console_watch_ = loop.watch(console_, EPOLLIN, [this](std::uint32_t) { read_console(); });
        exit_watch_ = loop.watch(jail_->warden().pidfd(), EPOLLIN, [this](std::uint32_t) { on_exit(); });
    }

    ~QemuMachine() override { backends_.clear(); }  // Their threads may be about to use the jail.

    void start() override {
        for (VhostUserBackend& backend : backends_) backend.start();
    }

    std::string console_tail() override { return tail_.text(); }
    std::uint64_t ram_in_tmpfs() const override { return backends_.front().backed_memory(); }

private:
    void start_qemu(const MachineConfig& config, EventLoop& loop) {
        Pipe console = make_pipe();
        console_ = std::move(console.read);
        set_nonblocking(console_);

        sandbox::JailedProgram qemu{
            .program = find_qemu(), .inputs = {{kernel_name, config.kernel}}, .output = console.write.get()};
        if (!config.initrd.empty()) qemu.inputs.push_back({initrd_name, config.initrd});

        std::vector<Fd> sockets;
        for (virtio::Device* device : config.devices) {
            if (is_network(device)) {
                network_listener_ = make_unix_socket(SOCK_STREAM);
                qemu.listeners.push_back({network_socket_name, network_listener_.get()});
                continue;
            }
            auto [ours, theirs] = make_socket_pair();
            add_backend(config, loop, std::move(ours), *device);
            qemu.descriptors.push_back(sockets.emplace_back(std::move(theirs)).get());
        }
        qemu.arguments = command_line(qemu.program, config, qemu.descriptors);
        jail_.emplace(qemu);
    }

    VhostUserBackend& add_backend(const MachineConfig& config, EventLoop& loop, Fd socket,
                                  virtio::Device& device) {
        return backends_.emplace_back(loop, std::move(socket), device, config.memory_bytes,
                                      [this](const std::string& reason) { halt(reason); });
    }

    // Says whether `early` became readable before QEMU asked its first device, or ended.
    bool comes_before_load(int early) const {
        const auto ready = wait_readable({backends_.front().socket().get(), early}, load_deadline);
        if (!ready) fail("it did not load in {} s", load_deadline.count());
        return *ready == 1;
    }

    void wait_until_loaded(const MachineConfig& config, EventLoop& loop) {
        // QEMU asks a network's back end earlier still, before it has read its files.
        if (comes_before_load(network_listener_.get())) {
            virtio::Device& device = **std::ranges::find_if(config.devices, is_network);
            VhostUserBackend& network =
                add_backend(config, loop, accept_connection(network_listener_), device);
            while (comes_before_load(network.socket().get())) network.receive();
        }
        network_listener_ = Fd();

        const Fd& socket = backends_.front().socket();
        char first = 0;
        if (::recv(socket.get(), &first, 1, MSG_PEEK) == 1) return;
        const int status = jail_->warden().peek_status();
        drain_console();
        fail("it exited with status {}: {}", status, printable(trim(tail_.text())));
    }

    bool read_console() {
        char buffer[ConsoleTail::capacity];
        const ssize_t count = ::read(console_.get(), buffer, sizeof buffer);
        if (count > 0) tail_.append({buffer, static_cast<std::size_t>(count)});
        if (count == 0) console_watch_ = {};
        return count > 0;
    }

    void drain_console() {
        while (read_console()) continue;
    }

    void halt(const std::string& reason) {
        const std::lock_guard lock(fault_mutex_);
        if (fault_.empty()) fault_ = reason;
        jail_->end();
    }

    std::string stop_reason() {
        const int status = jail_->warden().peek_status();
        const std::lock_guard lock(fault_mutex_);
        if (!fault_.empty()) return fault_;
        return status == 0 ? "the guest reset or powered off" : format("QEMU exited with status {}", status);
    }

    void on_exit() {
        exit_watch_ = {};
        drain_console();
        const auto on_stop = std::move(on_stop_);  // It may destroy the machine.
        if (on_stop) on_stop(stop_reason());
    }

    std::function<void(const std::string&)> on_stop_;
    std::mutex fault_mutex_;
    std::string fault_;
    ConsoleTail tail_;
    Fd console_;
    Fd network_listener_;
    std::list<VhostUserBackend> backends_;
    std::optional<sandbox::Jail> jail_;
    EventLoop::Watch console_watch_;
    EventLoop::Watch exit_watch_;
};

}  // namespace

std::string find_qemu() {
    const kvm::arch::Emulation& qemu = kvm::arch::emulation;
    const std::optional<std::string> path = find_program(qemu.program);
    if (!path) fail("{} is not on the PATH: install the package {}", qemu.program, qemu.package);
    return real_path(*path);
}

std::unique_ptr<Machine> launch(const MachineConfig& config, EventLoop& loop) {
    return within("start QEMU", [&]() -> std::unique_ptr<Machine> {
        if (config.cpus == 0 || std::ranges::all_of(config.devices, is_network))
            fail("a machine needs a processor, and a device besides its network");
        MachineConfig roomy = config;
        if (config.grows) roomy.memory_bytes += kvm::arch::emulation.memory_lost;
        return std::make_unique<QemuMachine>(roomy, loop);
    });
}

}  // namespace runcell::vmm::qemu
