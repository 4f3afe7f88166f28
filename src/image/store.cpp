#include "image/store.h"

#include <sys/file.h>
#include <unistd.h>

#include "base/command.h"
#include "base/digest.h"
#include "base/field.h"
#include "base/file.h"
#include "container/user_namespace.h"
#include "fs/stage/tree.h"
#include "image/source.h"
#include "records/store.h"

namespace runcell::image {
namespace {

constexpr const char* draft = "draft";

bool is_id(std::string_view text) {
    return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::string name_of_key(const std::string& key) {
    return "source-" + sha256(key);
}

std::string id_in(const Field& descriptor) {
    const auto digest = descriptor["digest"].as<std::string>();
    std::string id = digest.substr(digest.find(':') + 1);
    if (!is_id(id)) descriptor["digest"].reject("expected a SHA-256 digest");
    return id;
}

// An image can hold folders that their owner may not write to.
void remove_draft(const Fd& folder) {
    if (!exists(draft, folder.get())) return;
    run_in_child([&] {
        container::become_own_root();
        fs::remove_tree(folder, draft);
    });
}

void say(const std::string& text) {
    write_all(STDERR_FILENO, format("runcell: {}\n", printable(text)));
}

}  // namespace

std::string Store::known_as(const std::string& key) const {
    const std::string id = read_if_exists(path_ + '/' + name_of_key(key)).value_or("");
    return is_id(id) && exists(path_ + '/' + id) ? id : "";
}

// umoci keeps every layer's paths and links inside the root. It appears by a rename, once it is on the disk.
std::string Store::unpack(const Fd& folder) const {
    const std::string place = format("{}/{}", path_, draft);
    const auto blob = [&](const Field& descriptor) {
        return format("{}/layout/blobs/sha256/{}", place, id_in(descriptor));
    };
    const Json index = Json::load(place + "/layout/index.json");
    const Json manifest = Json::load(blob(Field(index)["manifests"].items().at(0)));
    std::string id = id_in(Field(manifest)["config"]);
    if (exists(id, folder.get())) return id;

    say(format("unpacking {} layers", Field(manifest)["layers"].items().size()));
    make_folders(place + "/image", 0700);
    CommandPlan plan{
        .words = {"umoci", "--log=info", "raw", "unpack", "--image", "layout:image", "image/rootfs"},
        .folder = place,
        .is_shown = true};
    if (container::is_rootless()) plan.words.insert(plan.words.end() - 1, "--rootless");
    RunningCommand(plan).finish();
    replace_file("config.json", read_file(blob(Field(manifest)["config"])), open_folder(place + "/image"));
    check(::syncfs(folder.get()), "sync the image");
    check(::renameat(AT_FDCWD, (place + "/image").c_str(), folder.get(), id.c_str()), "store the image");
    return id;
}

std::string Store::fetch(const std::string& reference, bool pull) const {
    const Source source =
        find_source(reference, [&](const std::string& key) { return !known_as(key).empty(); });
    if (std::string id = known_as(source.key); !pull && !id.empty()) return id;
    records::open_records(records_);
    const Fd folder = open_private_folder(path_);
    lock_file(folder, LOCK_EX, "the images");
    if (std::string id = known_as(source.key); !pull && !id.empty()) return id;
    remove_draft(folder);
    say("fetching " + reference);
    try {
        check(::mkdirat(folder.get(), draft, 0700), "make a folder in", path_);
        source.copy_to(format("{}/{}/layout", path_, draft));
        std::string id = unpack(folder);
        replace_file(name_of_key(source.key), id, folder);
        remove_draft(folder);
        return id;
    } catch (const std::runtime_error&) {
        remove_draft(folder);
        throw;
    }
}

Image Store::open(const std::string& id) const {
    Fd folder = is_id(id) ? open_if_exists(path_ + '/' + id, O_RDONLY | O_DIRECTORY) : Fd();
    if (folder) lock_file(folder, LOCK_SH, "an image");
    if (!folder || !exists(path_ + '/' + id)) fail("the image {} is no longer in {}", id, path_);
    const Json config = Json::parse(read_file("config.json", folder.get()));
    return {real_path(format("{}/{}/rootfs", path_, id)), Field(config)["config"]["Env"].list<std::string>(),
            std::move(folder)};
}

std::size_t Store::remove_all_but(const std::set<std::string>& ids, bool dry_run) const {
    const Fd folder = open_if_exists(path_, O_RDONLY | O_DIRECTORY);
    if (!folder || ::flock(folder.get(), LOCK_EX | LOCK_NB) < 0) return 0;
    std::size_t count = 0;
    if (!dry_run) remove_draft(folder);
    for (const std::string& name : list_folder(folder)) {
        if (!is_id(name)) {
            if (!dry_run && !exists(read_file(name, folder.get()), folder.get()))
                ::unlinkat(folder.get(), name.c_str(), 0);
            continue;
        }
        const Fd image = open_folder(name, folder.get());
        if (ids.contains(name) || ::flock(image.get(), LOCK_EX | LOCK_NB) < 0) continue;
        ++count;
        if (dry_run) continue;
        check(::renameat(folder.get(), name.c_str(), folder.get(), draft), "remove the image", name);
        check(::fsync(folder.get()), "sync", path_);
        remove_draft(folder);
    }
    return count;
}

}  // namespace runcell::image
