// Exports, and finding things in them.
#include "fs/passthrough/passthrough.h"

#include <dirent.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <climits>

#include "base/error.h"
#include "fs/stage/tree.h"

namespace runcell::fs {
namespace {

constexpr Lifetime unchanging = std::chrono::hours(24);

}  // namespace

Passthrough::Passthrough(Fd own_descriptors, std::size_t descriptor_budget, std::size_t node_limit)
    : own_descriptors_(std::move(own_descriptors)), budget_(descriptor_budget), nodes_(budget_, node_limit) {}

void Passthrough::add_export(const std::string& name, Fd root, Authority authority, Coherence coherence) {
    within(format("export {}", name), [&] {
        const Name checked(name);
        const struct statx status = examine(root);
        if (!S_ISDIR(status.stx_mode)) fail("its root is not a folder");
        if ((status.stx_mask & STATX_MNT_ID) == 0) fail("telling mounts apart takes Linux 5.8 or later");
        if (backing_of(root) == Backing::sealed) fail("its root is one of the kernel's own file systems");

        const Lock lock(mutex_);
        if (exports_.contains(name)) fail("the name is taken");
        if (!budget_.can_hold_another()) fail("the file server is out of descriptors");
        exports_[name] = std::make_shared<Export>(
            Export{budget_.adopt(std::move(root)), std::move(authority), coherence != Coherence::at_once});
    });
}

Export& Passthrough::find_export(const std::string& name) {
    const auto found = exports_.find(name);
    if (found == exports_.end()) fail("there is no export {}", name);
    return *found->second;
}

void Passthrough::grant(const std::string& name, const Authority& more) {
    const Lock lock(mutex_);
    Export& tree = find_export(name);
    tree.authority.widen(more);
    for (auto& [folder, authority] : tree.shared_folders) authority.widen(more);
}

void Passthrough::grant(const std::string& name, dev_t device, std::uint64_t inode, const Authority& more) {
    const Lock lock(mutex_);
    Export& tree = find_export(name);
    tree.shared_folders.try_emplace({device, inode}, tree.authority).first->second.widen(more);
}

void Passthrough::remove_export(const std::string& name) {
    Lock lock(mutex_);
    const auto removed = exports_.extract(name);
    if (!removed) fail("there is no export {}", name);
    Export& tree = *removed.mapped();
    drop_nodes(tree);
    call_ended_.wait(lock, [&] { return tree.calls_in_progress == 0; });
    tree.root.reset();
}

void Passthrough::drop_nodes(const Export& tree) {
    std::vector<Handle> open;
    for (const auto& [handle, file] : handles_) {
        if (file.node->identity.tree == &tree) open.push_back(handle);
    }
    for (const Handle handle : open) close(handle);
    streams_.close_all_of([&](const Streams::Stream& stream) { return stream.owner == &tree; });
    nodes_.drop_all([&](const Node& node) { return node.identity.tree == &tree; });
    events_.unfollow_all_of([this](NodeId id) { return nodes_.find(id) == nullptr; });
}

void Passthrough::reset() {
    const Lock lock(mutex_);
    while (!handles_.empty()) close(handles_.begin()->first);
    streams_.close_all_of([](const Streams::Stream&) { return true; });
    nodes_.drop_all([](const Node& node) { return node.id != NodeId::root; });
    events_.unfollow_all_of([](NodeId) { return true; });
}

// An NFS server may take root for nobody. FUSE names no further groups, so the container's are used.
void Passthrough::act_for(NodeId id, ActingAs::Ids caller, std::optional<ActingAs>& acting) {
    if (caller.uid == 0) return;
    const Lock lock(mutex_);
    const Node* node = nodes_.find(id);
    if (node == nullptr || node->mount->backing != Backing::other) return;
    const Authority& authority = node->authority();
    if (const Authority* own = authority.for_caller(caller.uid, caller.gid))
        acting.emplace(caller, own->gids);
}

void Passthrough::show_devices(bool shown) {
    const Lock lock(mutex_);
    devices_ = shown ? std::optional(DeviceNumbers()) : std::nullopt;
}

// A guest that heeds no device numbers sees one for each mounted folder.
InodeNumbers& Passthrough::inode_numbers(const Node& node, dev_t device) {
    return devices_ ? devices_->inodes_of(device) : *node.mount->numbers;
}

Attributes Passthrough::describe_sealed(const Node& node) {
    const bool is_folder = node.type == S_IFDIR;
    const dev_t device = node.identity.device;
    Attributes attributes{.lifetime = unchanging, .device = device_number(device)};
    attributes.status.stx_mask = STATX_BASIC_STATS;
    attributes.status.stx_mode = static_cast<std::uint16_t>(node.type | (is_folder ? 0555 : 0444));
    attributes.status.stx_nlink = is_folder ? 2 : 1;
    attributes.status.stx_ino = inode_numbers(node, device).translate(device, node.identity.inode);
    return attributes;
}

Attributes Passthrough::describe(Node& node, struct statx status, Descriptor file) {
    if (node.sealed()) return describe_sealed(node);
    if (start_watching(node, file)) status = examine(*file);
    node.set_id = (status.stx_mode & (S_ISUID | S_ISGID)) != 0;
    node.changed = in_nanoseconds(status.stx_ctime);
    const dev_t device = makedev(status.stx_dev_major, status.stx_dev_minor);
    status.stx_ino = inode_numbers(node, device).translate(device, status.stx_ino);
    return {status, node.type == S_IFDIR && node.is_mount_root(), lifetime_of_attributes(node),
            device_number(device), node.mount->restrictions};
}

Attributes Passthrough::attributes(NodeId id) {
    const Lock lock(mutex_);
    Node& node = nodes_.get(id);
    return node.sealed() ? describe_sealed(node) : describe(node, examine(*nodes_.descriptor(node)));
}

// A name belongs to its folder, so a mount point's may be cached even if what it leads to is not.
Entry Passthrough::enter(Node& folder, const Name& name, const struct statx& status, const Descriptor& file) {
    Node& node = nodes_.remember(folder, name, status);
    return {node.id, lifetime_of_names(folder), describe(node, status, file)};
}

Entry Passthrough::enter_export(const Name& name) {
    const auto found = exports_.find(name.text());
    if (found == exports_.end()) return {};
    const struct statx status = examine(*found->second->root);
    Node& node = nodes_.remember_export(found->second, status);
    return {node.id, Lifetime{}, describe(node, status)};
}

// The file is held open, so that what the guest asks next works even if the host replaces it meanwhile.
Entry Passthrough::lookup(NodeId folder, const Name& name) {
    const Lock lock(mutex_);
    if (folder == NodeId::root) return enter_export(name);
    Node& parent = nodes_.get(folder);
    if (parent.sealed()) return {};
    watch(parent);
    Descriptor file = budget_.open_path(*nodes_.descriptor(parent), name.c_str());
    if (!file) return {.lifetime = lifetime_of_names(parent)};
    const Entry entry = enter(parent, name, examine(*file), file);
    if (Node& node = nodes_.get(entry.node); !node.sealed()) node.path.fill(budget_, std::move(file));
    return entry;
}

void Passthrough::forget(NodeId id, std::uint64_t references) {
    const Lock lock(mutex_);
    nodes_.forget(id, references);
}

std::string Passthrough::read_link(NodeId id) {
    const Lock lock(mutex_);
    Node& node = nodes_.get(id);
    if (node.type != S_IFLNK) refuse(EINVAL);
    return target_of(*nodes_.descriptor(node));
}

struct statfs Passthrough::usage(NodeId id) {
    const Lock lock(mutex_);
    Node& node = nodes_.get(id);
    if (node.sealed()) return {.f_bsize = 4096, .f_namelen = NAME_MAX, .f_frsize = 4096};
    return usage_of(*nodes_.descriptor(node));
}

void Passthrough::list_exports(std::int64_t offset, const Listing& listing) {
    std::int64_t position = 0;
    for (const auto& [name, tree] : exports_) {
        if (++position <= offset) continue;
        if (!listing.has_room(name)) return;
        listing.add({name, static_cast<std::uint64_t>(position) + 1, DT_DIR, position});
    }
}

void Passthrough::list(Handle handle, std::int64_t offset, const Listing& listing) {
    const Lock lock(mutex_);
    OpenFile& open = open_file(handle);
    Node& folder = *open.node;
    if (folder.type != S_IFDIR) refuse(ENOTDIR);
    if (folder.id == NodeId::root) return list_exports(offset, listing);
    if (folder.sealed()) return;
    watch(folder);
    const bool with_entries = listing.with_entries && lifetime_of_names(folder) > Lifetime{};

    const auto look_up = [&](std::string_view text) -> Entry {
        if (!with_entries || text == "." || text == "..") return {};
        try {
            const Name name{std::string(text)};
            const std::optional<struct statx> status = examine(*open.file, name);
            return status ? enter(folder, name, *status) : Entry{};
        } catch (const SystemError&) {
            return {};  // The name is still listed. Whoever asks about it will hear the reason.
        }
    };

    InodeNumbers& numbers = inode_numbers(folder, folder.identity.device);
    open.cursor.seek(*open.file, offset);
    while (std::optional<FolderItem> item = open.cursor.peek(*open.file)) {
        if (!listing.has_room(item->name)) return;
        item->entry = look_up(item->name);
        item->inode = item->entry.node != NodeId::none
                          ? item->entry.attributes.status.stx_ino
                          : numbers.translate(folder.identity.device, item->inode);
        listing.add(*item);
        open.cursor.advance();
    }
}

}  // namespace runcell::fs
