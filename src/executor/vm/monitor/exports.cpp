#include "executor/vm/monitor/exports.h"

#include "fs/stage/staged.h"

namespace runcell::executor::vm {

void Exports::add(const protocol::AddExport& request, Channel& client) {
    Fd root = client.take_fd(), socket = client.take_fd();
    fs::ChangeWatch::MountTable mounts{client.take_fd(), client.take_fd()};
    files_.add_export(request.name, std::move(root), request.authority);
    files_.changes()->add_mounts(request.name, std::move(mounts));
    if (first_.empty()) first_ = request.name;
    Owner& owner = owners_[request.name];
    owner.socket = std::move(socket);
    owner.watch =
        loop_.watch(owner.socket, EPOLLIN, [this, name = request.name](std::uint32_t) { remove(name); });
}

std::string Exports::add(const protocol::AddStage& request, Channel& client) {
    if (!owners_.contains(request.container)) fail("container not running");
    std::vector<std::string>& stages = owners_[request.container].stages;
    fs::StageFolders folders{client.take_fd(), client.take_fd(), client.take_fd(),
                             client.take_fd(), request.screen,   request.one_owner};
    folders.concealment = request.concealment;
    if (request.has_git_index) folders.git_index = client.take_fd();
    stages.push_back(format("stage:{}:{}", request.container, stages.size()));
    server_.graft(stages.back(), std::make_shared<fs::Staged>(std::move(folders), descriptor_budget_));
    return stages.back();
}

protocol::SharedFolder Exports::share(const protocol::ShareVolume& request, Channel& client) {
    if (!owners_.contains(request.container)) fail("container not running");
    // A reader joins the writers. The guest's kernel, which can write there already, keeps it from doing so.
    protocol::VolumeKey key = request.key;
    key.writable = true;
    if (!volumes_.contains(key)) key = request.key;

    if (!volumes_.contains(key) && request.container == first_) {
        volumes_[key] = {first_, request.destination};
    } else if (!volumes_.contains(key)) {
        // No container's id has a colon.
        const std::string name =
            format("volume:{}:{}:{}:{}", key.device, key.inode, key.recursive, key.writable);
        files_.add_export(name, client.take_fd(), {}, fs::Passthrough::Coherence::at_once);
        volumes_[key] = {name, "/"};
    }
    Volume& volume = volumes_.at(key);
    volume.users[request.container] |= request.key.writable;
    grant(key, request.container, request.authority);
    return {request.destination, volume.export_name, volume.path};
}

void Exports::grant(const protocol::GrantAuthority& request) {
    files_.grant(request.name, request.authority);
    for (const auto& [key, volume] : volumes_) grant(key, request.name, request.authority);
}

// A volume of the first container's lies in its export, of which a member must gain nothing else.
void Exports::grant(const protocol::VolumeKey& key, const std::string& container,
                    const fs::Authority& authority) {
    const Volume& volume = volumes_.at(key);
    const auto user = volume.users.find(container);
    if (user == volume.users.end() || volume.export_name == container) return;
    const fs::Authority granted = user->second ? authority : fs::Authority{.readers = {authority}};
    if (volume.export_name != first_) return files_.grant(volume.export_name, granted);
    files_.grant(first_, key.device, key.inode, granted);
}

void Exports::remove(const std::string& container) {
    for (auto entry = volumes_.begin(); entry != volumes_.end();) {
        Volume& volume = entry->second;
        volume.users.erase(container);
        if (volume.users.empty() && volume.export_name != first_) files_.remove_export(volume.export_name);
        entry = volume.users.empty() ? volumes_.erase(entry) : std::next(entry);
    }
    for (const std::string& stage : owners_[container].stages) server_.remove_graft(stage);
    // Members may have volumes that lie in the first's.
    if (container != first_ || !has_members()) {
        files_.remove_export(container);
        files_.changes()->remove_mounts(container);
    }
    const bool is_first = container == first_;
    if (is_first) on_first_removed();
    owners_.erase(container);
    if (!is_first) on_member_removed();
}

}  // namespace runcell::executor::vm
