#include "vmm/kvm/vcpu_threads.h"

#include <csignal>

#include "vmm/kvm/control.h"

namespace runcell::vmm::kvm {
namespace {

constexpr int interrupt_signal = SIGURG;  // Ignored by default, and never refused for want of queue space.

// Any other signal is for the process's other threads.
void receive_only_interrupts() {
    sigset_t blocked;
    sigfillset(&blocked);
    sigdelset(&blocked, interrupt_signal);
    ::pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
}

// Makes KVM_RUN finish any I/O instruction and then return, in case the signal came between two calls.
void set_immediate_exit(const Vcpu& vcpu, bool on) {
    std::atomic_ref(vcpu.run().immediate_exit).store(on ? 1 : 0);
}

}  // namespace

VcpuThreads::VcpuThreads(const std::vector<Vcpu>& vcpus, EventLoop& loop, Hooks hooks)
    : vcpus_(vcpus),
      hooks_(std::move(hooks)),
      watch_(loop.watch(wake_, EPOLLIN, [this](std::uint32_t) { on_wake(); })) {
    struct sigaction action {};
    action.sa_handler = [](int) {};
    action.sa_flags = SA_RESTART;
    check(::sigaction(interrupt_signal, &action, nullptr), "handle SIGURG");
}

void VcpuThreads::start() {
    const Lock held(mutex_);
    for (const Vcpu& vcpu : std::span(vcpus_).subspan(threads_.size())) {
        if (pausing_) set_immediate_exit(vcpu, true);
        threads_.emplace_back([this, &vcpu] {
            try {
                receive_only_interrupts();
                within("confine a vCPU thread", hooks_.confine);
                run(vcpu);
            } catch (const std::exception& cause) {
                stop(cause.what());
            }
            const Lock lock(mutex_);
            ++at_rest_;
            changed_.notify_all();
        });
    }
}

void VcpuThreads::run(const Vcpu& vcpu) {
    for (;;) {
        if (::ioctl(vcpu.fd.get(), KVM_RUN, 0) == 0) {
            exits_.fetch_add(1, std::memory_order_relaxed);
            hooks_.handle_exit(vcpu.run());
        } else if (errno == EINTR) {
            if (!park_if_asked()) return;
        } else if (errno != EAGAIN) {  // Which is how a secondary vCPU returns when it is woken.
            throw SystemError(errno, "run a vCPU");
        }
    }
}

// Says whether to go on.
bool VcpuThreads::park_if_asked() {
    Lock lock(mutex_);
    ++at_rest_;
    changed_.notify_all();
    changed_.wait(lock, [this] { return !pausing_ || ending_; });
    --at_rest_;
    return !ending_;
}

void VcpuThreads::wait_until_served() {
    Lock lock(mutex_);
    const std::uint64_t request = ++requested_;
    signal_event(wake_);
    changed_.notify_all();
    changed_.wait(lock, [&] { return served_ >= request || ending_; });
}

void VcpuThreads::stop(const std::string& reason) {
    const Lock lock(mutex_);
    if (stop_reason_) return;
    stop_reason_ = reason;
    signal_event(wake_);
}

std::optional<std::string> VcpuThreads::stop_reason() {
    const Lock lock(mutex_);
    return stop_reason_;
}

void VcpuThreads::interrupt_all() {
    for (const Vcpu& vcpu : vcpus_) set_immediate_exit(vcpu, true);
    for (std::thread& thread : threads_) ::pthread_kill(thread.native_handle(), interrupt_signal);
}

void VcpuThreads::park_all() {
    Lock lock(mutex_);
    pausing_ = true;
    interrupt_all();
    while (at_rest_ < threads_.size()) {
        if (served_ == requested_) changed_.wait(lock);
        serve_requests(lock);  // A thread that is waiting for us cannot park.
    }
}

void VcpuThreads::resume() {
    const Lock lock(mutex_);
    if (stop_reason_) return;
    for (const Vcpu& vcpu : vcpus_) set_immediate_exit(vcpu, false);
    pausing_ = false;
    changed_.notify_all();
}

void VcpuThreads::join() {
    {
        const Lock lock(mutex_);
        ending_ = true;
        interrupt_all();
        changed_.notify_all();
    }
    for (std::thread& thread : threads_) thread.join();
    threads_.clear();
}

void VcpuThreads::serve_requests(Lock& lock) {
    const std::uint64_t latest = requested_;
    if (served_ == latest) return;
    lock.unlock();
    hooks_.serve();
    lock.lock();
    served_ = latest;
    changed_.notify_all();
}

void VcpuThreads::on_wake() {
    clear_event(wake_);
    Lock lock(mutex_);
    serve_requests(lock);
    if (!stop_reason_) return;
    const std::string reason = *stop_reason_;
    lock.unlock();

    park_all();
    watch_ = {};
    if (const auto on_stop = hooks_.on_stop) on_stop(reason);
}

}  // namespace runcell::vmm::kvm
