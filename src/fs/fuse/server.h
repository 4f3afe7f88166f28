#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>

#include "fs/change_watch.h"
#include "fs/memory_account.h"

namespace runcell::fs {

// The border between a guest's FUSE messages and a FileSystem. Any thread may call it.
class FuseServer {
public:
    explicit FuseServer(FileSystem& files) : files_(files) {}

    void charge_to(MemoryAccount& account) { account_ = &account; }  // Before the first request.

    // Before the first request, and after a restore. Without it a guest caches no host file for long.
    void share_memory(ChangeTable::Memory memory);
    ChangeWatch* changes() const { return files_.changes(); }

    std::string count_requests() const;  // "lookup=12 open=3 ..."

    // Returns the size of the reply: 0 for a request that takes none or left no room for one.
    // Whatever the request holds, the worst outcome is an error in the reply.
    std::size_t serve(Buffers request, Buffers reply);

    enum class Kind {
        quick,
        slow,           // It waits for a disk.
        awaits_events,  // It is to be served once there are events, or when it can be kept no longer.
    };

    static Kind kind_of(Buffers request);  // Only a hint: the guest can still rewrite it.
    bool has_events();

    void unmount();  // As if the guest had.

    // Shows another file system under this name in the root, as a mount of its own.
    void graft(const std::string& name, std::shared_ptr<FileSystem> files);
    void remove_graft(const std::string& name);

    // As FileSystem's, for it and the grafts. Those must have been made in the same order.
    std::string save(const Carry& carry);
    void restore(std::string_view saved, const Carry& carry);

private:
    // The top of a node's id on the wire says whose it is.
    using Tag = std::uint16_t;
    static constexpr unsigned tag_shift = 48;

    struct Graft {
        std::string name;
        std::shared_ptr<FileSystem> files;
    };

    std::shared_ptr<FileSystem> find_graft(Tag tag);
    Tag tag_of(const std::string& name);  // 0 if there is none.

    void attach_table();

    class Exchange;

    FileSystem& files_;
    MemoryAccount* account_ = nullptr;
    ChangeTable::Memory guest_memory_;
    ChangeTable::Place table_place_;                         // Zeros if the guest has none.
    std::array<std::atomic<std::uint64_t>, 64> requests_{};  // By opcode.
    std::atomic<bool> mounted_ = false;
    std::mutex mutex_;
    std::map<Tag, Graft> grafts_;
    Tag last_tag_ = 0;
};

}  // namespace runcell::fs
