// The host files that the guest knows by number, and the way back to each.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "fs/descriptor_budget.h"
#include "fs/file_system.h"
#include "fs/passthrough/mount.h"

namespace runcell::fs {

struct Identity {
    const Export* tree = nullptr;
    std::uint64_t mount = 0;
    dev_t device = 0;
    std::uint64_t inode = 0;
    std::size_t alias = 0;  // Tells the names of one inode apart, where they may part ways.

    bool operator==(const Identity&) const = default;
};

struct Node {
    Node(NodeId number, DescriptorBudget& budget) : id(number), path(budget) {}

    bool sealed() const { return mount->backing == Backing::sealed; }
    bool is_mount_root() const { return parent == nullptr || parent->mount != mount; }
    const Authority& authority() const;

    NodeId id;
    Identity identity;
    mode_t type = 0;
    bool set_id = false;     // As the guest last heard.
    bool lasting = false;    // Never shed.
    std::int64_t birth = 0;  // Gives away an inode number that went to another file.
    std::shared_ptr<Mount> mount;

    Node* parent = nullptr;  // Where it was last seen.
    std::string name;

    // A node lives while the guest, a child or an open file refers to it.
    std::uint64_t references = 0;
    std::size_t children = 0;
    std::vector<Descriptor> open_files;
    std::weak_ptr<const Fd> shared_reader;  // One of those, which further readers may use too.

    DescriptorBudget::Slot path;  // O_PATH.
    std::uint64_t last_use = 0;
    std::int64_t changed = 0;         // The last ctime seen.
    std::int64_t cached_version = 0;  // The ctime of the contents that the guest may hold.
};

class NodeTable {
public:
    // It holds up to `limit` files and symlinks, and twice as many nodes of other kinds.
    NodeTable(DescriptorBudget& budget, std::size_t limit);

    Node& get(NodeId id);  // Refuses an id that the guest does not hold.

    // Opens the node again if need be. Refuses if it is sealed, or if its name now leads elsewhere.
    Descriptor descriptor(Node& node);

    // These two add a reference.
    Node& remember(Node& folder, const Name& name, const struct statx& status);
    Node& remember_export(const std::shared_ptr<Export>& tree, const struct statx& status);

    Node* find(const Node& folder, const Name& name, const struct statx& status);
    void move(NodeId id, Node& folder, const Name& name);
    void refresh(Node& node, const struct statx& status);  // After a change to its times.
    void disown(Node& node);                               // Its inode number may go to another file.

    void forget(NodeId id, std::uint64_t references);
    void drop_if_unused(Node& node);
    void drop_export(const Export& tree);  // None of its files may be open.

    std::vector<Node*> parents_first();  // All but the root.

    // For restoring: the next new node gets the id after this one.
    std::uint64_t last_id() const { return last_id_; }
    void set_last_id(std::uint64_t id) { last_id_ = id; }

    std::vector<NodeId> files_mounted_in(const Mount& mount) const;

private:
    struct Hash {
        std::size_t operator()(const Identity& identity) const noexcept;
    };

    Node* find(const Identity& identity, const struct statx& status);
    Node& add(Node& folder, const Identity& identity, std::shared_ptr<Mount> mount,
              const struct statx& status);
    Descriptor held_descriptor(Node& node);
    Descriptor reopen(const Fd& folder, Node& node);
    void shed(bool files, const Node& keep);

    DescriptorBudget& budget_;
    std::size_t limit_;
    std::size_t files_ = 0;
    std::unordered_map<NodeId, Node> nodes_;
    std::unordered_map<Identity, Node*, Hash> by_identity_;
    std::uint64_t last_id_ = static_cast<std::uint64_t>(NodeId::root);  // Ids are never reused.
    std::uint64_t clock_ = 0;
};

}  // namespace runcell::fs
