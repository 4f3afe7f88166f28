#pragma once

#include <atomic>
#include <cstddef>

#include "fs/file_system.h"

namespace runcell::fs {

// The border between a guest's FUSE messages and a FileSystem. Any thread may call it.
class FuseServer {
public:
    explicit FuseServer(FileSystem& files) : files_(files) {}

    // Returns the size of the reply: 0 for a request that takes none or left no room for one.
    // Whatever the request holds, the worst outcome is an error in the reply.
    std::size_t serve(Buffers request, Buffers reply);

    // Whether the request waits for a disk. Only a hint: the guest can still rewrite it.
    static bool is_slow(Buffers request);

    bool mounted() const { return mounted_; }
    void unmount();  // As if the guest had.

private:
    class Exchange;

    FileSystem& files_;
    std::atomic<bool> mounted_ = false;
};

}  // namespace runcell::fs
