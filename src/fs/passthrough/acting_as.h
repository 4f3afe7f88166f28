#pragma once

#include <cstdint>

namespace runcell::fs {

// While this lives, the files that the calling thread creates belong to a user and a group. The thread
// keeps its capabilities: the guest has checked permissions, knowing groups that the host does not.
class ActingAs {
public:
    struct Ids {
        std::uint32_t uid, gid;
    };

    // Refuses with EPERM an id that the process cannot take, as one outside its user namespace.
    ActingAs(Ids own, Ids wanted);
    ActingAs(const ActingAs&) = delete;
    ActingAs& operator=(const ActingAs&) = delete;
    ~ActingAs() { restore(); }

private:
    bool switch_user() const;
    void restore() const;

    Ids own_, wanted_;
};

}  // namespace runcell::fs
