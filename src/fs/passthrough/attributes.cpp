// Owners, modes, times and extended attributes: where a forged user would gain the most.
#include <linux/capability.h>
#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "fs/passthrough/passthrough.h"

namespace runcell::fs {
namespace {

constexpr std::string_view file_capabilities = "security.capability";
constexpr std::string_view access_acl = "system.posix_acl_access";
constexpr std::string_view default_acl = "system.posix_acl_default";
constexpr std::uint32_t same_id = -1;

bool may_change_owner(const Authority& authority, const struct statx& status, const Changes& changes) {
    if (authority.has(CAP_CHOWN)) return true;
    const std::uint32_t gid = changes.gid.value_or(status.stx_gid);
    return authority.can_be_user(status.stx_uid) && changes.uid.value_or(status.stx_uid) == status.stx_uid &&
           (gid == status.stx_gid || authority.can_be_in_group(gid));
}

bool is_chosen(const std::optional<timespec>& time) {
    return time && time->tv_nsec != UTIME_NOW;
}

// To write trusted.* takes CAP_SYS_ADMIN, and the host's overlayfs would believe it. So a guest's are kept
// under a name that it cannot use itself.
constexpr std::string_view trusted = "trusted.", stored_prefix = "user.runcell.";

std::optional<std::string> name_on_host(const Authority& authority, const std::string& name) {
    if (name.starts_with(stored_prefix)) return std::nullopt;
    if (!name.starts_with(trusted)) return name;
    return authority.has(CAP_SYS_ADMIN) ? std::optional(std::string(stored_prefix) + name) : std::nullopt;
}

std::string name_to_change(const Authority& authority, const std::string& name) {
    std::optional<std::string> stored = name_on_host(authority, name);
    if (!stored) refuse(EPERM);
    return std::move(*stored);
}

bool may_change_xattr(const Authority& authority, const Fd& file, std::string_view name) {
    if (name.starts_with("user.")) return true;
    if (name.starts_with("system.")) return authority.can_act_as_owner(examine(file).stx_uid);
    return authority.has(name == file_capabilities ? CAP_SETFCAP : CAP_SYS_ADMIN);
}

// Tries a small buffer first, since the kernel allocates and clears as much as it is offered.
std::optional<std::string> read_sized(std::invocable<char*, std::size_t> auto call) {
    for (const std::size_t room : {256, XATTR_SIZE_MAX}) {
        std::string bytes(room, '\0');
        const ssize_t size = call(bytes.data(), room);
        if (size < 0 && errno == ERANGE) continue;
        if (size < 0 && errno == ENODATA) return std::nullopt;
        bytes.resize(check(size, "read extended attributes"));
        return bytes;
    }
    refuse(E2BIG);
}

}  // namespace

// A device that is mounted, as /dev/null is over a masked file, is the host's own.
Descriptor Passthrough::descriptor_to_change(Node& node) {
    if ((node.type == S_IFCHR || node.type == S_IFBLK) && node.is_mount_root()) refuse(EROFS);
    return nodes_.descriptor(node);
}

void Passthrough::change_mode(const Fd& file, mode_t mode) {
    check(::fchmodat(own_descriptors_.get(), own_name(file).c_str(), mode & ALLPERMS, 0), "change a mode");
}

// The host would do this by itself on a write, were the server not holding CAP_FSETID.
// File capabilities it removes whoever writes.
void Passthrough::clear_set_id(const Node& node, const Fd& file, bool asked) {
    const Authority& authority = node.authority();
    if (node.type == S_IFDIR || (!asked && authority.has(CAP_FSETID))) return;
    const struct statx status = examine(file);
    const bool keeps_group = (status.stx_mode & S_IXGRP) == 0 && authority.can_keep_set_gid(status.stx_gid);
    const mode_t mode = status.stx_mode & ~(keeps_group ? S_ISUID : S_ISUID | S_ISGID);
    if (mode == status.stx_mode) return;
    change_mode(file, mode);
    changes_.note(node.id, ChangeTable::names_and_attributes);
}

Attributes Passthrough::change(NodeId id, const Changes& changes) {
    const Lock lock(mutex_);
    Node& node = nodes_.get(id);
    const Descriptor file = descriptor_to_change(node);
    const Authority& authority = node.authority();

    if (changes.uid || changes.gid) {
        if (!may_change_owner(authority, examine(*file), changes)) refuse(EPERM);
        check(::fchownat(file->get(), "", changes.uid.value_or(same_id), changes.gid.value_or(same_id),
                         AT_EMPTY_PATH),
              "change an owner");
    } else if (changes.clear_set_id && !changes.size) {
        clear_set_id(node, *file, true);
    }
    if (changes.mode) {
        if (node.type == S_IFLNK) refuse(EOPNOTSUPP);
        const struct statx status = examine(*file);
        if (!authority.can_act_as_owner(status.stx_uid)) refuse(EPERM);
        change_mode(*file,
                    authority.can_keep_set_gid(status.stx_gid) ? *changes.mode : *changes.mode & ~S_ISGID);
    }
    if (changes.size) {
        if (node.type != S_IFREG) refuse(node.type == S_IFDIR ? EISDIR : EINVAL);
        const Descriptor writable = reopen(*file, O_WRONLY);
        clear_set_id(node, *writable, changes.clear_set_id);
        check(::ftruncate(writable->get(), *changes.size), "truncate");
    }
    if (changes.accessed || changes.modified) {
        const bool needs_owner = is_chosen(changes.accessed) || is_chosen(changes.modified);
        if (needs_owner && !authority.can_act_as_owner(examine(*file).stx_uid)) refuse(EPERM);
        constexpr timespec omit{0, UTIME_OMIT};
        const timespec times[] = {changes.accessed.value_or(omit), changes.modified.value_or(omit)};
        check(::utimensat(own_descriptors_.get(), own_name(*file).c_str(), times, 0), "set times");
    }

    expect_event(node, IN_ATTRIB | IN_MODIFY | IN_CLOSE_WRITE);  // Truncating opens the file.
    const struct statx status = examine(*file);
    node.refresh(status);
    return describe(node, status);
}

std::optional<std::string> Passthrough::get_xattr(NodeId id, const std::string& name) {
    const Lock lock(mutex_);
    Node& node = nodes_.get(id);
    const std::optional<std::string> stored =
        node.sealed() ? std::nullopt : name_on_host(node.authority(), name);
    if (!stored) return std::nullopt;
    const Descriptor file = nodes_.descriptor(node);
    const std::string path = own_name(*file);
    return read_sized([&](char* into, std::size_t room) {
        const ssize_t size = ::getxattr(path.c_str(), stored->c_str(), into, room);
        // The guest reads ACLs to check permissions, and takes any other error for a refusal.
        if (size < 0 && errno == EOPNOTSUPP && (name == access_acl || name == default_acl)) errno = ENODATA;
        return size;
    });
}

std::vector<std::string> Passthrough::list_xattrs(NodeId id) {
    const Lock lock(mutex_);
    Node& node = nodes_.get(id);
    if (node.sealed()) return {};
    const Descriptor file = nodes_.descriptor(node);
    const std::string path = own_name(*file);
    const auto all =
        read_sized([&](char* into, std::size_t room) { return ::listxattr(path.c_str(), into, room); });
    std::vector<std::string> names;
    for (const std::string& stored : split(all.value_or(""), '\0')) {
        const std::string name = stored.substr(stored.starts_with(stored_prefix) ? stored_prefix.size() : 0);
        if (name_on_host(node.authority(), name) == stored) names.push_back(name);
    }
    return names;
}

void Passthrough::set_xattr(NodeId id, const std::string& name, std::string_view value,
                            const XattrOptions& options) {
    const Lock lock(mutex_);
    Node& node = nodes_.get(id);
    const Descriptor file = descriptor_to_change(node);
    const std::string stored = name_to_change(node.authority(), name);
    if (!may_change_xattr(node.authority(), *file, stored)) refuse(EPERM);

    // An ACL sets the mode too. The bit goes first, so that the file is never both setgid and open.
    if (name == access_acl && node.type != S_IFLNK) {
        const struct statx status = examine(*file);
        const bool must_clear = options.clear_set_gid || !node.authority().can_keep_set_gid(status.stx_gid);
        if (must_clear && (status.stx_mode & S_ISGID) != 0) change_mode(*file, status.stx_mode & ~S_ISGID);
    }
    check(::setxattr(own_name(*file).c_str(), stored.c_str(), value.data(), value.size(), options.flags),
          "set an extended attribute");
    expect_event(node, IN_ATTRIB);
}

void Passthrough::remove_xattr(NodeId id, const std::string& name) {
    const Lock lock(mutex_);
    Node& node = nodes_.get(id);
    const Descriptor file = descriptor_to_change(node);
    const std::string path = own_name(*file);
    if (const std::string stored = name_to_change(node.authority(), name);
        may_change_xattr(node.authority(), *file, stored)) {
        check(::removexattr(path.c_str(), stored.c_str()), "remove an extended attribute");
        return expect_event(node, IN_ATTRIB);
    }
    // The guest removes a file's capabilities before anyone writes to it. Without CAP_SETFCAP, a
    // change of owner that changes nothing has that effect.
    if (name != file_capabilities || node.type != S_IFREG) refuse(EPERM);
    check(::getxattr(path.c_str(), name.c_str(), nullptr, 0), "find file capabilities");
    check(::fchownat(file->get(), "", same_id, same_id, AT_EMPTY_PATH), "remove file capabilities");
}

}  // namespace runcell::fs
