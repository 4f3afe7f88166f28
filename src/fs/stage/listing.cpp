// Listing a stage's folders.
#include <dirent.h>

#include "base/path.h"
#include "fs/stage/staged.h"

namespace runcell::fs {

// The client may go on from a listing that it has cached. So names keep their offsets until most are gone,
// and no other handle is open.
void Staged::list_items(Node& folder, const std::string& path) {
    constexpr std::size_t most_idle = 1 << 18, most_open = 1 << 21;
    if (listed_items_ > most_idle || kept_items_ > most_open) drop_idle_items();
    if (kept_items_ > most_open) refuse(ENFILE);
    std::map<std::string, std::uint8_t> names = layers_.list(path);
    if (folder.items.size() > 2 * names.size() + 100 && folder.handles.size() == 1) drop_items(folder);
    if (folder.items.empty()) folder.items = {{".", DT_DIR}, {"..", DT_DIR}};
    for (const Item& known : folder.items) names.erase(known.name);
    for (const auto& [name, type] : names) folder.items.push_back({name, type});
    listed_items_ += names.size();
}

void Staged::drop_idle_items() {
    listed_items_ = kept_items_ = 0;
    for (const auto& [id, node] : nodes_.all()) {
        if (node.is_open()) {
            kept_items_ += node.items.size();
        } else if (!node.items.empty()) {
            drop_items(*nodes_.find(id));
        }
    }
}

void Staged::drop_items(Node& folder) {
    folder.items = std::vector<Item>();
    note_change(folder, ChangeTable::names_and_attributes);
}

void Staged::list(Handle handle, std::int64_t offset, const Listing& listing) {
    const Lock lock(mutex_);
    Node& folder = *open_file(handle).node;
    if (folder.type != S_IFDIR) refuse(ENOTDIR);
    const std::string path = path_of(folder);
    const Lifetime lifetime = lifetime_of_names(folder);
    if (offset == 0 || folder.items.empty()) list_items(folder, path);
    for (; offset < std::ssize(folder.items); ++offset) {
        const auto& [name, type] = folder.items[offset];
        if (!listing.has_room(name)) return;
        FolderItem item{name, std::max<std::uint64_t>(folder.inode, 1), type, offset + 1};
        if (offset >= 2) {
            const std::optional<Layers::Found> found = layers_.find(join_path(path, name));
            if (!found) continue;
            if (listing.with_entries) item.entry = enter(folder, name, *found, lifetime);
            item.inode = listing.with_entries ? item.entry.attributes.status.stx_ino : found->status.stx_ino;
            item.type = IFTODT(found->status.stx_mode);
        }
        listing.add(item);
    }
}

}  // namespace runcell::fs
