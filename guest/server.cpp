#include "guest/server.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "guest/mappings.h"
#include "guest/reseal.h"
#include "guest/system.h"
#include "guest/vsock.h"

namespace runcell::guest {
namespace {

constexpr protocol::ProcessId first_task = 1;

}  // namespace

Server::Server() : listener_(listen_for_host(protocol::init_port)) {
    listener_watch_ = loop_.watch(listener_, EPOLLIN, [this](std::uint32_t) { accept(); });
}

void Server::run() {
    loop_.run();
}

void Server::accept() try {
    Fd connection = accept_host(listener_);
    if (!connection) return;
    const int key = connection.get();
    EventLoop::Watch watch = loop_.watch(connection, EPOLLIN, [this, key](std::uint32_t) { answer(key); });
    Caller& caller = callers_[key];
    caller.channel = Channel::for_serving(std::move(connection));
    caller.number = ++last_caller_;
    caller.watch = std::move(watch);
} catch (const SystemError&) {
    // A shortage costs this caller, and not the machine.
}

void Server::answer(int caller) {
    Channel host = std::move(callers_.at(caller).channel);
    answering_ = callers_.at(caller).number;
    callers_.erase(caller);
    phases::begin("guest");
    try {
        if (const auto request = host.receive_unless_closed<protocol::Request>()) {
            std::visit([&](const auto& chosen) { handle(chosen, host); }, *request);
        }
    } catch (const UnknownData& cause) {
        host.refuse_unknown(cause);
    } catch (const std::exception& error) {
        host.send_failure(error.what());
    }
}

void Server::handle(const protocol::CreateContainer& request, Channel& host) {
    refuse_if_paused();
    if (!first_) refresh(request.seed, request.wall_time_ns);
    phases::end("refresh");
    auto cgroup =
        spare_cgroup_ ? std::move(spare_cgroup_) : std::make_unique<ContainerCgroup>(cgroups_made_++);
    const auto created = std::make_shared<Container>(loop_, std::move(cgroup), request, living_containers());
    if (first_) {
        memory_.enforce();
    } else {
        first_ = created;
        size_.accept(request.machine);
        network_.share_host_loopback(request.shares_host_loopback);
    }
    resize(created.get());
    size_.pin(created->cgroup(), request.cpuset);
    const auto spawn = [&](const std::vector<int>& descriptors) { return created->spawn_first(descriptors); };
    const protocol::ProcessId first =
        add_task(created, request.streams, created->spec().process.terminal, spawn, host);
    // The host never has two of one id, but the last of this one's may still be on its way out.
    containers_[request.id] = created;
    created->on_out_of_memory = [this, first] {
        if (const auto task = tasks_.find(first); task != tasks_.end())
            task->second.tell(protocol::OutOfMemory{});
    };
}

void Server::handle(const protocol::ExecProcess& request, Channel& host) {
    refuse_if_paused();
    const std::shared_ptr<Container> owner = find_container(request.container);
    expire_cached_files();
    const Json document = Json::parse(request.process);
    const oci::Process process = oci::parse_process(Field(document, "process"));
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
    const std::shared_ptr<Container> signalled = find_container(request.container);
    expire_cached_files();
    signalled->signal(request.signal, request.all);
    host.send(Done{});
    if (request.signal == SIGKILL) signalled->close_at_exit(std::move(host));
}

void Server::handle(const protocol::UpdateResources& request, Channel& host) {
    const Json document = Json::parse(request.resources);
    const oci::Resources resources = oci::parse_resources(Field(document, "linux.resources"));
    const std::shared_ptr<Container> updated = find_container(request.container);
    const std::uint64_t before = memory_.first_limit();
    updated->update(resources);
    if (request.most_cpus != 0) size_.limit_cpus(request.most_cpus);
    resize();
    size_.pin(updated->cgroup(), request.cpuset);
    if (memory_.first_limit() != before) memory_.enforce();
    if (memory_.first_limit() < before) gather_free_memory();
    host.send(Done{});
}

void Server::handle(const protocol::FreezeContainer& request, Channel& host) {
    const std::shared_ptr<Container> chosen = find_container(request.container);
    const container::Cgroup& cgroup = chosen == first_ ? all_containers_ : chosen->cgroup();
    // A `pause` that stopped waiting for us may be read after the `resume` that followed it.
    if (chosen == first_ && answering_ < last_to_pause_or_resume_) return;
    if (chosen == first_) last_to_pause_or_resume_ = answering_;
    request.frozen ? cgroup.freeze() : cgroup.thaw();
    if (chosen == first_) paused_ = request.frozen;
    host.send(Done{});
    if (request.frozen) write_back_mappings(cgroup.pids());
}

void Server::handle(const protocol::ReadStats& request, Channel& host) {
    Json stats = find_container(request.container)->stats();
    if (const auto added = size_.added_memory()) stats["addedMemory"] = *added;
    host.send(stats.dump());
}

void Server::handle(const protocol::ListProcesses& request, Channel& host) {
    host.send(find_container(request.container)->processes());
}

// The loop stands still, since in a clone it would take the dead connections for a reason to end the
// workload.
void Server::handle(const protocol::HoldContainer& request, Channel& host) {
    const std::shared_ptr<Container> held = find_container(request.container);
    check_can_reseal();
    const Fd listener = listen_for_host(protocol::resume_port);
    const container::Cgroup& cgroup = held->cgroup();
    cgroup.freeze();
    try {
        const protocol::Held description = tasks_.at(first_task).hold();
        ::sync();
        release_closed_files();
        host.send(description);
        while (wait_readable({host.socket().get(), listener.get()}) == 1) {
            if (Fd connection = accept_host(listener))
                return resume(Channel::for_serving(std::move(connection)));
        }
        if (host.receive_unless_closed<protocol::EndHeld>()) held->signal(SIGKILL, true);
    } catch (const std::exception&) {
        cgroup.thaw();
        throw;
    }
    cgroup.thaw();
}

// If this fails the container stays frozen, and the host takes the machine away.
void Server::resume(Channel host) noexcept {
    const Channel reply = Channel::for_serving(Fd(::fcntl(host.socket().get(), F_DUPFD_CLOEXEC, 3)));
    try {
        phases::begin("guest");
        const auto request = host.receive<protocol::ResumeContainer>();
        first_->resume(request);
        size_.accept(request.machine);
        network_.share_host_loopback(request.shares_host_loopback);
        resize();
        memory_.forget_host_files();
        if (std::exchange(paused_, false)) all_containers_.thaw();
        phases::end("reseal");
        containers_ = {{request.id, first_}};
        callers_.clear();
        for (auto task = tasks_.upper_bound(first_task); task != tasks_.end();) task++->second.hang_up();
        tasks_.at(first_task).resume(std::move(host));
        network_.start_afresh();
        phases::end("reconnect");
        reply.send(protocol::Spawned{first_task, phases::recorded()});
    } catch (const std::exception& error) {
        reply.send_failure(error.what());
    }
}

protocol::ProcessId Server::add_task(const std::shared_ptr<Container>& owner,
                                     const std::vector<protocol::Stream>& streams, bool terminal,
                                     const Task::Spawn& spawn, Channel& host) {
    const protocol::ProcessId id = ++last_task_;
    Task& task = tasks_.try_emplace(id, loop_, owner, streams, terminal, spawn).first->second;
    // Served first, so that the process is killed and reaped even if the host has left.
    const Channel reply = Channel::for_serving(duplicate(host.socket().get()));
    task.serve(std::move(host), [this, id] { tasks_.erase(id); });
    phases::end("process");
    reply.send(protocol::Spawned{id, phases::recorded()});
    return id;
}

void Server::resize(const Container* joining) {
    std::vector<const Container*> all = living_containers();
    if (joining != nullptr) all.push_back(joining);
    std::vector<const container::Cgroup*> members;
    for (const Container* one : all) {
        if (one != first_.get()) members.push_back(&one->cgroup());
    }
    size_.follow(first_->cgroup(), members);
}

// A new process would be born frozen, and init would wait for it for ever.
void Server::refuse_if_paused() const {
    if (paused_) fail("cannot exec in a paused container");
}

std::shared_ptr<Container> Server::find_container(const std::string& id) {
    const auto found = containers_.find(id);
    if (found == containers_.end() || found->second.expired()) fail("container not running");
    return found->second.lock();
}

std::vector<const Container*> Server::living_containers() {
    std::erase_if(containers_, [](const auto& entry) { return entry.second.expired(); });
    std::vector<const Container*> living;
    living.reserve(containers_.size());
    for (const auto& [id, owner] : containers_) living.push_back(owner.lock().get());
    return living;
}

}  // namespace runcell::guest
