#include "runtime/state_folder.h"

#include <sys/file.h>
#include <unistd.h>

#include <climits>

#include "base/file.h"
#include "base/path.h"

namespace runcell::runtime {
namespace {

constexpr const char* record_file = "state.json";
constexpr const char* config_file = "config.json";

std::string folder_path(const std::string& root, const std::string& id) {
    const std::string_view reserved = StateFolder::reserved_prefix;
    StateFolder::check_id(id.substr(id.starts_with(reserved) ? reserved.size() : 0));
    return format("{}/{}", root, id);
}

}  // namespace

// A description of its own, so that the lock is not shared with other descriptors of the folder.
StateFolder::Lock::Lock(const Fd& folder) : folder_(open_folder(".", folder.get())) {
    lock_file(folder_, LOCK_EX, "the container's state");
}

StateFolder::Lock::~Lock() {
    if (folder_) ::flock(folder_.get(), LOCK_UN);  // A child may still hold a copy of the descriptor.
}

void StateFolder::check_id(const std::string& id) {
    constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+-.";
    if (id.empty()) fail("container id cannot be empty");
    if (id.size() > NAME_MAX) fail("invalid container ID format: it is longer than {} characters", NAME_MAX);
    if (id.find_first_not_of(allowed) != std::string::npos || id == "." || id == "..") {
        fail("invalid container ID format: use letters, digits and _ + - . only");
    }
}

std::pair<StateFolder, StateFolder::Lock> StateFolder::claim(const std::string& root, const std::string& id) {
    const std::string path = folder_path(root, id);
    const auto refuse_if_used = [](const StateFolder& folder) {
        if (folder.has_state())
            fail("container with given ID already exists: delete it, or choose another id");
    };
    for (;;) {
        try {
            make_folders(path, 0700);
        } catch (const SystemError& error) {
            fail("{}; choose another folder for containers' state with --root", error.what());
        }
        StateFolder folder(path, open_if_exists(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
        if (!folder.fd()) continue;  // A delete took it meanwhile.
        if (status_of(folder.fd()).st_uid != ::geteuid()) fail("{} belongs to another user", path);
        refuse_if_used(folder);
        Lock lock = folder.lock();
        if (folder.removed()) continue;
        refuse_if_used(folder);
        // The state is the first file written and the last removed, so a crash leaves at most its draft.
        for (const std::string& name : list_folder(folder.fd())) {
            if (!is_draft(name)) fail("{} is in the way: it holds files that are not a container's", path);
        }
        folder.remove_files();
        return {std::move(folder), std::move(lock)};
    }
}

StateFolder StateFolder::open(const std::string& root, const std::string& id) {
    const std::string path = folder_path(root, id);
    Fd folder = open_if_exists(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (!folder) throw NoSuchContainer();
    return {path, std::move(folder)};
}

std::vector<std::string> StateFolder::list(const std::string& root) {
    const Fd folder = open_if_exists(root, O_RDONLY | O_DIRECTORY);
    std::vector<std::string> ids = folder ? list_folder(folder) : std::vector<std::string>{};
    std::erase_if(
        ids, [&](const std::string& id) { return !exists(format("{}/{}", id, record_file), folder.get()); });
    return ids;
}

bool StateFolder::has_state() const {
    return exists(record_file, folder_.get());
}

StoredState StateFolder::read_state() const {
    const Fd file = open_if_exists(record_file, O_RDONLY, folder_.get());
    if (!file) throw NoSuchContainer();
    return within(format("{}/{}", path_, record_file),
                  [&] { return StoredState::from_json(Json::parse(read_to_end(file.get()))); });
}

void StateFolder::write_state(const StoredState& stored) const {
    replace_file(record_file, stored.to_json().dump(), folder_);
}

Json StateFolder::read_config() const {
    const Fd file = open_if_exists(config_file, O_RDONLY, folder_.get());
    return file ? Json::parse(read_to_end(file.get())) : Json();
}

void StateFolder::write_config(const Json& config) const {
    replace_file(config_file, config.dump(), folder_);
}

std::string StateFolder::name() const {
    return std::string(file_name(path_));
}

void StateFolder::rename(const std::string& id) {
    const std::string path = folder_path(parent_path(path_), id);
    check(::rename(path_.c_str(), path.c_str()), "rename", path_);
    path_ = path;
}

bool StateFolder::removed() const {
    const Fd current = open_if_exists(path_, O_PATH | O_NOFOLLOW);
    return !current || status_of(current).st_ino != status_of(folder_).st_ino;
}

void StateFolder::remove_files() const {
    for (const std::string& name : list_folder(folder_)) {
        if (name != record_file) check(::unlinkat(folder_.get(), name.c_str(), 0), "remove", name);
    }
}

void StateFolder::remove() const {
    if (removed()) return;
    if (has_state()) {
        remove_files();
        check(::unlinkat(folder_.get(), record_file, 0), "remove", record_file);
    }
    for (const std::string& name : list_folder(folder_)) {
        if (is_draft(name)) ::unlinkat(folder_.get(), name.c_str(), 0);
    }
    if (::rmdir(path_.c_str()) < 0 && errno != ENOTEMPTY) throw SystemError(errno, "remove", path_);
}

}  // namespace runcell::runtime
