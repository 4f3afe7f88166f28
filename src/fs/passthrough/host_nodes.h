// Which host file each node is, and the way back to it.
#pragma once

#include "fs/change_watch.h"
#include "fs/node_table.h"
#include "fs/passthrough/mount.h"

namespace runcell::fs {

struct HostIdentity {
    const Export* tree = nullptr;
    std::uint64_t mount = 0;
    dev_t device = 0;
    std::uint64_t inode = 0;
    std::size_t alias = 0;  // Tells the names of one inode apart, where they may part ways.

    bool operator==(const HostIdentity&) const = default;
    std::size_t hash() const { return inode ^ mount << 40 ^ device << 24 ^ alias; }
};

struct Node : NodeBase<Node> {
    bool is_open() const { return !open_files.empty(); }
    bool is_watched() const { return watch && watch->is_marked; }
    bool may_shed() const { return !lasting && !is_mount_root(); }
    bool sealed() const { return mount->backing == Backing::sealed; }
    bool is_mount_root() const { return parent == nullptr || parent->mount != mount; }
    const Authority& authority() const;
    void refresh(const struct statx& status);  // After a change to its times.

    HostIdentity identity;
    bool set_id = false;  // As the guest last heard.
    bool lasting = false;
    std::int64_t birth = 0;  // Gives away an inode number that went to another file.
    std::shared_ptr<Mount> mount;

    std::vector<Descriptor> open_files;
    std::size_t writers = 0;
    std::shared_ptr<ChangeWatch::Subject> watch;
    std::weak_ptr<const Fd> shared_reader;  // One of those, which further readers may use too.
    DescriptorBudget::Slot path;            // O_PATH.
    std::int64_t changed = 0;               // The last ctime seen.
    std::int64_t cached_version = 0;        // The ctime of the contents that the guest may hold.
};

class HostNodes : public NodeTable<Node> {
public:
    // It holds up to `limit` files and symlinks, and twice as many nodes of other kinds.
    HostNodes(DescriptorBudget& budget, std::size_t limit);

    // Opens the node again if need be. Refuses if it is sealed, or if its name now leads elsewhere.
    Descriptor descriptor(Node& node);

    // These two add a reference.
    Node& remember(Node& folder, const Name& name, const struct statx& status);
    Node& remember_export(const std::shared_ptr<Export>& tree, const struct statx& status);

    Node* recognize(const Node& folder, const Name& name, const struct statx& status);
    void seen_at(Node& node, Node& folder, const Name& name);

private:
    Node* recognize(const Identity& identity, const struct statx& status);
    Node& add_in(std::shared_ptr<Mount> mount, Node& folder, const std::string& name,
                 const Identity& identity, const struct statx& status);
    Descriptor reopen(const Fd& folder, Node& node);

    DescriptorBudget& budget_;
    std::uint64_t lasting_;  // So many of each export's first nodes.
};

}  // namespace runcell::fs
