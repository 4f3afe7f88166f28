// What the host processes of a VM are left able to do. All of it is in force before the guest's
// first instruction.
#pragma once

#include <string>

#include "base/fd.h"
#include "oci/process.h"

namespace runcell::sandbox {

// No capabilities, and only the system calls of copying bytes between open descriptors.
void confine_stand_in();

void confine_likeness();  // No capabilities, and it can only wait.
void confine_router();    // Raw IP sockets, under any user's ids.

// An empty root, which it returns, no capabilities, and no call that opens a file.
[[nodiscard]] Fd confine_template_builder();

// The same, with no call but those of serving page faults.
[[nodiscard]] Fd confine_pager();

// The container's user, in a root of nothing but the process's own descriptors. It can only connect.
void confine_socket_relay(const oci::User& user, std::uint64_t capabilities);

// A network with nothing in it, the same root, which it returns, and the capabilities to be any user.
[[nodiscard]] Fd confine_broker();

// IP sockets, and no call that takes a path.
void confine_network_relay(bool host_network, bool low_ports);

// An empty root, which it returns, no capabilities, threads, and sockets that can only connect.
[[nodiscard]] Fd confine_secret_proxy();

// An empty root, the capabilities of serving files, and the system calls that its threads need.
class MonitorJail {
public:
    explicit MonitorJail(bool uses_kvm);

    // Once inside, this is the process's /proc/self/fd, through which the file server reopens what it
    // holds. Call it once.
    Fd take_own_descriptors() { return std::move(placeholder_); }

    // Joins the stand-in's mount namespace, and its other `namespaces`.
    void enter(const Fd& stand_in, int namespaces, const oci::Process& process);

private:
    bool uses_kvm_;
    Fd placeholder_;
    int own_descriptors_;
    Fd empty_root_;
};

// These narrow what a thread inherits from its process.
void confine_vcpu_thread();
void confine_file_thread();

}  // namespace runcell::sandbox
