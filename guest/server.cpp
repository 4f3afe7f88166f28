#include "guest/server.h"

#include <sys/socket.h>
// After sys/socket.h, which it needs.
#include <linux/vm_sockets.h>

#include "guest/system.h"
#include "protocol/division.h"

namespace runcell::guest {
namespace {

Fd vsock_socket() {
    return Fd(check(::socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a vsock socket"));
}

sockaddr_vm vsock_address(unsigned cid, unsigned port) {
    return {.svm_family = AF_VSOCK, .svm_port = port, .svm_cid = cid};
}

void announce_ready() {
    const sockaddr_vm address = vsock_address(VMADDR_CID_HOST, protocol::ready_port);
    // The attempt is the message: the host refuses it.
    if (::connect(vsock_socket().get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) < 0 &&
        errno != ECONNRESET && errno != ETIMEDOUT) {
        throw SystemError(errno, "call the host");
    }
}

}  // namespace

Server::Server() : listener_(vsock_socket()) {
    const sockaddr_vm address = vsock_address(VMADDR_CID_ANY, protocol::init_port);
    check(::bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind vsock");
    check(::listen(listener_.get(), SOMAXCONN), "listen on vsock");
    listener_watch_ = loop_.watch(listener_, EPOLLIN, [this](std::uint32_t) { accept(); });
}

void Server::run() {
    announce_ready();
    loop_.run();
}

void Server::accept() {
    sockaddr_vm peer{};
    socklen_t size = sizeof peer;
    Fd connection(::accept4(listener_.get(), reinterpret_cast<sockaddr*>(&peer), &size, SOCK_CLOEXEC));
    // A kernel with vsock loopback would otherwise let a workload give orders.
    if (!connection || peer.svm_cid != VMADDR_CID_HOST) return;
    const int key = connection.get();
    Caller& caller = callers_[key];
    caller.channel = Channel(std::move(connection));
    caller.watch = loop_.watch(caller.channel.socket(), EPOLLIN, [this, key](std::uint32_t) { answer(key); });
}

void Server::answer(int caller) {
    Channel host = std::move(callers_.at(caller).channel);
    callers_.erase(caller);
    phases::begin("guest");
    try {
        if (const auto request = host.receive_unless_closed<protocol::Request>()) {
            std::visit([&](const auto& chosen) { handle(chosen, host); }, *request);
        }
    } catch (const std::exception& error) {
        host.send_failure(error.what());
    }
}

void Server::handle(const protocol::CreateContainer& request, Channel& host) {
    if (!first_) refresh(request.seed, request.wall_time_ns);
    phases::end("refresh");
    auto berth = spare_berth_ ? std::move(spare_berth_) : std::make_unique<Berth>(berths_made_++);
    const auto created =
        std::make_shared<Tenant>(loop_, switchboard_, std::move(berth), request, living_tenants());
    if (first_) {
        first_->berth().lend_memory_limit();
    } else {
        first_ = created;
    }
    const auto spawn = [&](const std::vector<int>& descriptors) { return created->spawn_first(descriptors); };
    const protocol::ProcessId first =
        add_task(created, request.streams, created->spec().process.terminal, spawn, host);
    if (request.outlasts_sandbox) {
        awaited_members_.insert(first);
        hold_machine_for_members();
    }
    // The host never has two of one id, but the last of this one's may still be on its way out.
    tenants_[request.id] = created;
    created->on_out_of_memory = [this, first] {
        if (const auto task = tasks_.find(first); task != tasks_.end())
            task->second.tell(protocol::OutOfMemory{});
    };
}

void Server::handle(const protocol::ExecProcess& request, Channel& host) {
    const std::shared_ptr<Tenant> owner = tenant(request.container);
    const Json document = Json::parse(request.process);
    const oci::Process process = protocol::guest_process(oci::parse_process(Field(document, "process")));
    const auto spawn = [&](const std::vector<int>& descriptors) {
        return owner->spawn_further(process, request.cgroups, descriptors);
    };
    add_task(owner, request.streams, process.terminal, spawn, host);
}

void Server::handle(const protocol::AttachStream& request, Channel& host) {
    Fd connection = host.take_socket();  // A failure sent here would be taken for the stream's bytes.
    tasks_.at(request.process).attach(request.index, std::move(connection));
}

void Server::handle(const protocol::SignalContainer& request, Channel& host) {
    tenant(request.container)->signal(request.signal, request.all);
    host.send(Done{});
}

void Server::handle(const protocol::UpdateResources& request, Channel& host) {
    const Json document = Json::parse(request.resources);
    tenant(request.container)->update(oci::parse_resources(Field(document, "linux.resources")));
    if (berths_made_ > 1) first_->berth().lend_memory_limit();
    host.send(Done{});
}

void Server::handle(const protocol::FreezeContainer& request, Channel& host) {
    const container::Cgroup& cgroup = tenant(request.container)->berth().cgroup;
    request.frozen ? cgroup.freeze() : cgroup.thaw();
    host.send(Done{});
}

void Server::handle(const protocol::ReadStats& request, Channel& host) {
    host.send(tenant(request.container)->stats().dump());
}

void Server::handle(const protocol::ListProcesses& request, Channel& host) {
    host.send(tenant(request.container)->processes());
}

protocol::ProcessId Server::add_task(const std::shared_ptr<Tenant>& tenant,
                                     const std::vector<protocol::Stream>& streams, bool terminal,
                                     const Task::Spawn& spawn, Channel& host) {
    const protocol::ProcessId id = ++last_task_;
    Task& task = tasks_.try_emplace(id, loop_, tenant, streams, terminal, spawn).first->second;
    // Served first, so that the process is killed and reaped even if the host has left.
    const Channel reply(duplicate(host.socket().get()));
    task.serve(std::move(host), [this, id] { remove_task(id); });
    phases::end("process");
    reply.send(protocol::Spawned{id, phases::recorded()});
    return id;
}

void Server::remove_task(protocol::ProcessId id) {
    tasks_.erase(id);
    if (awaited_members_.erase(id) > 0) hold_machine_for_members();
}

void Server::hold_machine_for_members() {
    if (const auto first = tasks_.find(1); first != tasks_.end())
        first->second.withhold_exit(!awaited_members_.empty());
}

std::shared_ptr<Tenant> Server::tenant(const std::string& id) {
    const auto found = tenants_.find(id);
    if (found == tenants_.end() || found->second.expired()) fail("container not running");
    return found->second.lock();
}

std::vector<const Tenant*> Server::living_tenants() {
    std::erase_if(tenants_, [](const auto& entry) { return entry.second.expired(); });
    std::vector<const Tenant*> living;
    living.reserve(tenants_.size());
    for (const auto& [id, tenant] : tenants_) living.push_back(tenant.lock().get());
    return living;
}

}  // namespace runcell::guest
