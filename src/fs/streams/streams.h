// The sockets and FIFOs that a guest has open on the host. The guest makes each call itself, none blocks, and
// nothing is read ahead, so they behave as they would for a process here. The caller provides the locking.
// firmware/patches/host-streams.patch is the other side.
#pragma once

#include <map>
#include <set>

#include "fs/change_watch.h"
#include "fs/descriptor_budget.h"

namespace runcell::fs {

class Streams {
public:
    enum class Kind : std::uint8_t { fifo, bytes, messages, bound_for_datagrams };

    struct Stream {
        Descriptor file;
        Kind kind;
        NodeId node;        // The file, or the folder in which it was bound.
        const void* owner;  // Its export.
        ActingAs::Ids own, peer{};
    };

    // The watch's alarm is readable when there is something to collect.
    Streams(const ChangeWatch& changes, DescriptorBudget& budget) : changes_(changes), budget_(budget) {}

    StreamAnswer add(Handle handle, Stream stream);
    StreamAnswer call(Handle handle, const StreamCall& call, Handle for_accepted);
    void close_all_of(const std::function<bool(const Stream&)>& chooses);
    const std::map<Handle, Stream>& all() const { return streams_; }

    void wake_all() { ready_.insert(Handle{}); }
    bool collect();  // Says whether there are events to take.
    void take(const std::function<bool(const FileEvent&)>& has_room, std::vector<FileEvent>& taken);

private:
    StreamAnswer accept(const Stream& listener, Handle handle);

    const ChangeWatch& changes_;
    DescriptorBudget& budget_;
    Fd edges_;  // An epoll instance, made when first needed.
    std::map<Handle, Stream> streams_;
    std::set<Handle> ready_;
};

}  // namespace runcell::fs
