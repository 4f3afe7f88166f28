// What a VM's file server exports, and for how long: a tree for each container, and the volumes they share.
#pragma once

#include <map>
#include <set>
#include <string>

#include "base/channel.h"
#include "base/event_loop.h"
#include "executor/vm/monitor_requests.h"
#include "fs/passthrough.h"
#include "protocol/messages.h"

namespace runcell::executor::vm {

class Exports {
public:
    Exports(EventLoop& loop, fs::Passthrough& files) : loop_(loop), files_(files) {}

    // Both take their descriptors from `client`.
    void add(const AddExport& request, Channel& client);
    protocol::SharedFolder share(const ShareVolume& request, Channel& client);

    void grant(const GrantAuthority& request);

private:
    struct Owner {
        Fd socket;
        EventLoop::Watch watch;
    };
    struct Volume {
        std::string export_name, path;
        std::set<std::string> users;
    };

    void remove(const std::string& container);

    EventLoop& loop_;
    fs::Passthrough& files_;
    std::string first_;
    std::map<std::string, Owner> owners_;
    std::map<VolumeKey, Volume> volumes_;
};

}  // namespace runcell::executor::vm
