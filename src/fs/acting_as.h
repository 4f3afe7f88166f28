#pragma once

#include <cstdint>
#include <vector>

namespace runcell::fs {

// While this lives, the calling thread uses files as a user and a group, who own what it creates. The thread
// keeps its capabilities: the guest has checked permissions, knowing groups that the host does not.
class ActingAs {
public:
    struct Ids {
        std::uint32_t uid, gid;
    };

    // Refuses with EPERM an id that the process cannot take, as one outside its user namespace. The groups
    // are left out where it can set none.
    explicit ActingAs(Ids wanted, const std::vector<std::uint32_t>& groups = {});
    ActingAs(const ActingAs&) = delete;
    ActingAs& operator=(const ActingAs&) = delete;
    ~ActingAs() { restore(); }

private:
    void restore() const;

    Ids wanted_, before_{};
    bool has_groups_ = false;
};

}  // namespace runcell::fs
