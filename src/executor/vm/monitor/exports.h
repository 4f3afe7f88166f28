// What a VM's file server exports, and for how long: each container's tree and stages, and shared volumes.
#pragma once

#include <map>
#include <set>
#include <string>

#include "base/channel.h"
#include "base/event_loop.h"
#include "fs/fuse/server.h"
#include "fs/passthrough/passthrough.h"
#include "protocol/guest.h"
#include "protocol/monitor.h"

namespace runcell::executor::vm {

class Exports {
public:
    Exports(EventLoop& loop, fs::Passthrough& files, fs::FuseServer& server, std::size_t descriptor_budget)
        : loop_(loop), files_(files), server_(server), descriptor_budget_(descriptor_budget) {}

    // These take their descriptors from `client`.
    void add(const protocol::AddExport& request, Channel& client);
    std::string add(const protocol::AddStage& request, Channel& client);
    protocol::SharedFolder share(const protocol::ShareVolume& request, Channel& client);

    void grant(const protocol::GrantAuthority& request);
    std::size_t containers() const { return owners_.size(); }
    bool has_members() const { return owners_.size() > owners_.count(first_); }

    std::function<void()> on_first_removed;  // The last moment at which the monitor is sure to be alive.
    std::function<void()> on_member_removed;

private:
    struct Owner {
        Fd socket;
        EventLoop::Watch watch;
        std::vector<std::string> stages;
    };
    struct Volume {
        std::string export_name, path;
        std::map<std::string, bool> users;  // With whether each may write.
    };

    void grant(const protocol::VolumeKey& key, const std::string& container, const fs::Authority& authority);
    void remove(const std::string& container);

    EventLoop& loop_;
    fs::Passthrough& files_;
    fs::FuseServer& server_;
    std::size_t descriptor_budget_;
    std::string first_;
    std::map<std::string, Owner> owners_;
    std::map<protocol::VolumeKey, Volume> volumes_;
};

}  // namespace runcell::executor::vm
