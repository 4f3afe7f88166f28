// Making, linking, moving and removing names.
#include <linux/capability.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cstdio>

#include "base/error.h"
#include "fs/passthrough/passthrough.h"

namespace runcell::fs {

// Refuses an owner that the container could not give a file, and drops the bits that it could not set.
mode_t Passthrough::permitted_mode(const Node& folder, const Fd& parent, const Creation& creation) {
    const Authority& authority = folder.authority();
    const bool is_own = authority.can_be_user(creation.uid) && authority.can_be_in_group(creation.gid);
    if (!is_own && !authority.has(CAP_CHOWN)) refuse(EPERM);

    mode_t mode = creation.mode;
    if (!authority.can_act_as_owner(creation.uid)) mode &= ~(S_ISUID | S_ISGID);
    if ((mode & S_ISGID) != 0) {
        // The folder may hand down its group. Another container may turn that on at any moment.
        const bool may_keep =
            authority.can_keep_set_gid(creation.gid) && authority.can_keep_set_gid(examine(parent).stx_gid);
        if (!may_keep) mode &= ~S_ISGID;
    }
    const bool is_masked = (mode & creation.umask) != 0 &&
                           ::getxattr(own_name(parent).c_str(), "system.posix_acl_default", nullptr, 0) <= 0;
    return is_masked ? mode & ~creation.umask : mode;
}

Entry Passthrough::enter_created(Node& folder, const Fd& parent, const Name& name) {
    const std::optional<struct statx> status = examine(parent, name);
    if (!status) refuse(ENOENT);
    events_.expect(folder.id, name.text(), IN_CREATE);
    return enter(folder, name, *status);
}

Entry Passthrough::make_node(NodeId folder, const Name& name, const Creation& creation, dev_t device) {
    const Lock lock(mutex_);
    Node& node = nodes_.get(folder);
    const Descriptor parent = nodes_.descriptor(node);
    const bool is_whiteout = S_ISCHR(creation.mode) && device == 0;
    const bool is_device = (S_ISCHR(creation.mode) || S_ISBLK(creation.mode)) && !is_whiteout;
    if (is_device && !node.authority().has(CAP_MKNOD)) refuse(EPERM);

    const mode_t mode = permitted_mode(node, *parent, creation);
    {
        const ActingAs creator({creation.uid, creation.gid});
        check(S_ISDIR(mode) ? ::mkdirat(parent->get(), name.c_str(), mode & ALLPERMS)
                            : ::mknodat(parent->get(), name.c_str(), mode, device),
              "create");
    }
    return enter_created(node, *parent, name);
}

Entry Passthrough::make_symlink(NodeId folder, const Name& name, const Creation& creation,
                                const std::string& target) {
    const Lock lock(mutex_);
    Node& node = nodes_.get(folder);
    const Descriptor parent = nodes_.descriptor(node);
    permitted_mode(node, *parent, creation);
    {
        const ActingAs creator({creation.uid, creation.gid});
        check(::symlinkat(target.c_str(), parent->get(), name.c_str()), "create a symlink");
    }
    return enter_created(node, *parent, name);
}

Created Passthrough::create(NodeId folder, const std::optional<Name>& name, const Creation& creation,
                            int flags) {
    const Lock lock(mutex_);
    Node& node = nodes_.get(folder);
    const Descriptor parent = nodes_.descriptor(node);
    const mode_t mode = permitted_mode(node, *parent, creation) & ALLPERMS;
    require_room_for_descriptor();

    Descriptor file;
    try {
        const ActingAs creator({creation.uid, creation.gid});
        file = name ? budget_.open(*parent, name->c_str(), (flags & O_ACCMODE) | O_CREAT | O_EXCL, mode)
                    : budget_.open(*parent, ".", (flags & (O_ACCMODE | O_EXCL)) | O_TMPFILE, mode);
    } catch (const SystemError& failure) {
        // Something took the name behind the guest's back. It may be of any kind, and the guest has
        // checked no permission on it. ESTALE makes it look again and open what it finds.
        refuse(failure.code() == EEXIST && (flags & O_EXCL) == 0 ? ESTALE : failure.code());
    }
    if (name) events_.expect(node.id, name->text(), IN_CREATE);
    // A file without a name is reached through its handle alone, so any name will do for the record.
    const Entry entry = enter(node, name.value_or(Name("unnamed")), examine(*file), file);
    return {entry, add_handle(nodes_.get(entry.node), std::move(file), flags)};
}

Entry Passthrough::link(NodeId id, NodeId folder, const Name& name) {
    const Lock lock(mutex_);
    Node& source = nodes_.get(id);
    Node& node = nodes_.get(folder);
    const Descriptor file = nodes_.descriptor(source);
    const Descriptor parent = nodes_.descriptor(node);
    if (source.mount != node.mount) refuse(EXDEV);

    // As under fs.protected_hardlinks: a link would keep another's privileged program past its upgrade.
    const struct statx status = examine(*file);
    const bool is_privileged =
        (status.stx_mode & S_ISUID) != 0 || (status.stx_mode & (S_ISGID | S_IXGRP)) == (S_ISGID | S_IXGRP);
    if (is_privileged && !node.authority().can_act_as_owner(status.stx_uid)) refuse(EPERM);

    check(::linkat(own_descriptors_.get(), own_name(*file).c_str(), parent->get(), name.c_str(),
                   AT_SYMLINK_FOLLOW),
          "link");
    return enter_created(node, *parent, name);
}

// The guest may still be using what is about to lose its name, so it is opened while it can be.
Passthrough::Unlinking Passthrough::prepare_to_unlink(Node& folder, const Fd& parent, const Name& name) {
    const std::optional<struct statx> status = examine(parent, name);
    Node* node = status ? nodes_.recognize(folder, name, *status) : nullptr;
    if (!status || node == nullptr || node->is_mount_root()) return {};
    nodes_.seen_at(*node, folder, name);
    try {
        nodes_.descriptor(*node);
    } catch (const SystemError&) {
        return {};  // The host got there first.
    }
    return {node, S_ISDIR(status->stx_mode) || status->stx_nlink == 1};
}

void Passthrough::remove(NodeId folder, const Name& name, bool is_folder) {
    const Lock lock(mutex_);
    Node& node = nodes_.get(folder);
    const Descriptor parent = nodes_.descriptor(node);
    const Unlinking removed = prepare_to_unlink(node, *parent, name);
    check(::unlinkat(parent->get(), name.c_str(), is_folder ? AT_REMOVEDIR : 0), "remove");
    events_.expect(node.id, name.text(), IN_DELETE);
    if (removed.node != nullptr) events_.expect(removed.node->id, "", IN_ATTRIB | IN_DELETE_SELF);
    if (removed.is_last_link) nodes_.disown(*removed.node);
}

void Passthrough::rename(NodeId from, const Name& old_name, NodeId to, const Name& new_name, unsigned flags) {
    const Lock lock(mutex_);
    Node& source = nodes_.get(from);
    Node& target = nodes_.get(to);
    const Descriptor old_parent = nodes_.descriptor(source);
    const Descriptor new_parent = nodes_.descriptor(target);
    if (source.mount != target.mount) refuse(EXDEV);

    const std::optional<struct statx> status = examine(*old_parent, old_name);
    const Node* known = status ? nodes_.recognize(source, old_name, *status) : nullptr;
    const NodeId moved = known != nullptr ? known->id : NodeId::none;
    const Unlinking replaced = prepare_to_unlink(target, *new_parent, new_name);
    check(::renameat2(old_parent->get(), old_name.c_str(), new_parent->get(), new_name.c_str(), flags),
          "rename");
    events_.expect(source.id, old_name.text(), IN_MOVE);
    events_.expect(target.id, new_name.text(), IN_MOVE);
    events_.expect(moved, "", IN_MOVE_SELF);

    if (replaced.node != nullptr && replaced.node->id != moved) {
        if ((flags & RENAME_EXCHANGE) != 0) {
            nodes_.seen_at(*replaced.node, source, old_name);
        } else if (replaced.is_last_link) {
            nodes_.disown(*replaced.node);
        }
    }
    if (Node* node = nodes_.find(moved)) nodes_.seen_at(*node, target, new_name);
}

}  // namespace runcell::fs
