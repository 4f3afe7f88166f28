// Runs each vCPU on a thread, and carries requests between those threads and the event loop's.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/event_loop.h"
#include "vmm/kvm/vm.h"

namespace runcell::vmm::kvm {

class VcpuThreads {
public:
    struct Hooks {
        // On a vCPU thread. What these two throw stops the machine.
        std::function<void()> confine;
        std::function<void(kvm_run&)> handle_exit;

        // On the event loop's thread.
        std::function<void()> serve;
        std::function<void(const std::string& reason)> on_stop;  // At most once. It may destroy us.
    };

    // While it lasts, no vCPU runs and each has finished the instruction that it was at.
    class Pause {
    public:
        explicit Pause(VcpuThreads& threads) : threads_(threads) { threads_.park_all(); }
        Pause(const Pause&) = delete;
        ~Pause() { threads_.resume(); }

    private:
        VcpuThreads& threads_;
    };

    // Takes over SIGURG, to interrupt a running vCPU.
    VcpuThreads(const std::vector<Vcpu>& vcpus, EventLoop& loop, Hooks hooks);
    ~VcpuThreads() { join(); }

    void start();  // For each vCPU that has no thread yet.
    void join();   // Ends the threads.

    void wait_until_served();              // From handle_exit: has `serve` run, and waits for it.
    void stop(const std::string& reason);  // From any thread. The first reason is the one reported.
    std::optional<std::string> stop_reason();

    std::uint64_t exits() const { return exits_; }

private:
    using Lock = std::unique_lock<std::mutex>;

    void run(const Vcpu& vcpu);
    bool park_if_asked();
    void interrupt_all();
    void park_all();
    void resume();
    void serve_requests(Lock& lock);
    void on_wake();

    const std::vector<Vcpu>& vcpus_;
    const Hooks hooks_;
    const Fd wake_ = make_event();
    EventLoop::Watch watch_;
    std::vector<std::thread> threads_;
    std::atomic<std::uint64_t> exits_ = 0;

    std::mutex mutex_;
    std::condition_variable changed_;
    bool pausing_ = false;
    bool ending_ = false;
    std::size_t at_rest_ = 0;  // Threads that are parked or have ended.
    std::uint64_t requested_ = 0;
    std::uint64_t served_ = 0;
    std::optional<std::string> stop_reason_;
};

}  // namespace runcell::vmm::kvm
