// The files that a client knows by number.
#pragma once

#include <algorithm>
#include <unordered_map>

#include "fs/file_system.h"

namespace runcell::fs {

// A node lives while the client, a child or an open file refers to it.
template <class Node>
struct NodeBase {
    NodeId id = NodeId::root;
    mode_t type = S_IFDIR;
    Node* parent = nullptr;  // Where it was last seen. Null for the root, and for one that has no name.
    std::string name;
    std::uint64_t references = 1, last_use = 0;
    std::size_t children = 0;

private:
    friend Node;
    NodeBase() = default;
};

// A Node adds is_open(), may_shed(), and an `identity` with a hash(), by which it is found again.
template <class Node>
class NodeTable {
public:
    using Identity = decltype(Node::identity);

    // The first limit is for files and symlinks, and the second for nodes of all other kinds.
    NodeTable(std::size_t file_limit, std::size_t other_limit)
        : file_limit_(file_limit), other_limit_(other_limit) {
        insert(NodeId::root, S_IFDIR);
    }

    std::uint64_t last_id = static_cast<std::uint64_t>(NodeId::root);  // Ids are never reused.

    Node* find(NodeId id) {
        const auto found = nodes_.find(id);
        return found == nodes_.end() ? nullptr : &found->second;
    }

    Node* find(const Identity& identity) {
        const auto found = by_identity_.find(identity);
        return found == by_identity_.end() ? nullptr : found->second;
    }

    // Refuses an id that the client does not hold.
    Node& get(NodeId id) {
        Node* node = find(id);
        if (node == nullptr || node->references == 0) refuse(ESTALE);
        node->last_use = ++clock_;
        return *node;
    }

    Node& add_reference(Node& node) {
        ++node.references;
        node.last_use = ++clock_;
        return node;
    }

    // These two give it one reference. The second is for restoring, and takes an id that is free.
    Node& add(Node& folder, const std::string& name, mode_t type, const Identity& identity) {
        const bool file = is_file(type);
        if (file ? files_ >= file_limit_ + open_files_
                 : nodes_.size() - files_ >= other_limit_ + open_others_)
            shed(file, folder);
        Node& node = insert(NodeId{++last_id}, type);
        move(node, &folder, name);
        identify(node, identity);
        return node;
    }

    Node& insert(NodeId id, mode_t type) {
        Node& node = nodes_[id];
        node.id = id;
        node.type = type;
        node.last_use = ++clock_;
        if (is_file(type)) ++files_;
        return node;
    }

    void identify(Node& node, const Identity& identity) {
        disown(node);
        by_identity_[node.identity = identity] = &node;
    }

    // Its identity may go to another file.
    void disown(Node& node) {
        if (find(node.identity) == &node) by_identity_.erase(node.identity);
    }

    void move(Node& node, Node* folder, const std::string& name) {
        if (node.parent == folder && node.name == name) return;
        // The tree may have been turned inside out since the folder was seen. Keep the record a tree.
        for (const Node* above = folder; above != nullptr; above = above->parent) {
            if (above == &node) return;
            if (node.children == 0) break;
        }
        node.name = name;
        if (folder != nullptr) ++folder->children;
        if (Node* old_parent = std::exchange(node.parent, folder)) {
            --old_parent->children;
            drop_if_unused(*old_parent);
        }
    }

    void forget(NodeId id, std::uint64_t references) {
        Node* node = find(id);
        if (node == nullptr || id == NodeId::root) return;
        node->references -= std::min(references, node->references);
        drop_if_unused(*node);
    }

    void drop_if_unused(Node& node) {
        for (Node* step = &node; step && step->references == 0 && step->children == 0 && !step->is_open();) {
            detach(*step);
            nodes_.erase(NodeId{std::exchange(step, step->parent)->id});
        }
    }

    // Used or not. It must choose all that lies below a node which it chooses, and never the root.
    void drop_all(std::predicate<const Node&> auto chooses) {
        for (auto& [id, node] : nodes_) {
            if (chooses(node)) detach(node);
        }
        std::erase_if(nodes_, [&](const auto& entry) { return chooses(entry.second); });
    }

    std::vector<Node*> parents_first() {
        std::unordered_map<const Node*, std::vector<Node*>> children;
        for (auto& [id, node] : nodes_) children[node.parent].push_back(&node);
        std::vector<Node*> ordered = children[nullptr];
        for (std::size_t next = 0; next < ordered.size(); ++next) {
            const std::vector<Node*>& more = children[ordered[next]];
            ordered.insert(ordered.end(), more.begin(), more.end());
        }
        return ordered;
    }

    const std::unordered_map<NodeId, Node>& all() const { return nodes_; }

private:
    struct Hash {
        std::size_t operator()(const Identity& identity) const noexcept { return identity.hash(); }
    };

    static bool is_file(mode_t type) { return type == S_IFREG || type == S_IFLNK; }

    void detach(Node& node) {
        if (node.parent != nullptr) --node.parent->children;
        if (is_file(node.type)) --files_;
        disown(node);
    }

    // The client need never forget a node, so a full table forgets for it: the idlest leaves go. A client
    // that comes back to one gets ESTALE and looks its path up again. That cannot help a working folder, a
    // socket or a FIFO, so files never crowd those out.
    void shed(bool files, const Node& keep) {
        std::vector<std::pair<std::uint64_t, NodeId>> idle;
        std::size_t open = 0;
        for (const auto& [id, node] : nodes_) {
            if (is_file(node.type) != files) continue;
            if (node.is_open()) {
                ++open;
            } else if (node.children == 0 && node.may_shed() && &node != &keep) {
                idle.emplace_back(node.last_use, id);
            }
        }
        if (std::exchange(files ? open_files_ : open_others_, open) >= open && idle.empty()) refuse(ENFILE);
        std::ranges::sort(idle);
        idle.resize(std::min(idle.size(), file_limit_ / 4 + 1));
        for (const auto& leaf : idle) forget(leaf.second, UINT64_MAX);
    }

    std::size_t file_limit_, other_limit_, files_ = 0;
    std::size_t open_files_ = 0, open_others_ = 0;  // At the last shedding. They come on top of the limits.
    std::unordered_map<NodeId, Node> nodes_;
    std::unordered_map<Identity, Node*, Hash> by_identity_;
    std::uint64_t clock_ = 0;
};

}  // namespace runcell::fs
