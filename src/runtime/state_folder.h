#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/fd.h"
#include "runtime/stored_state.h"

namespace runcell::runtime {

struct NoSuchContainer : std::runtime_error {
    NoSuchContainer()
        : std::runtime_error(
              "container does not exist: see `runcell list`, with the --root that it was made with") {}
};

// ROOT/ID. The container exists exactly while the folder has a state.json. Commands that change a
// container hold the folder's lock; those that only look, or signal, do not, so hooks can call them.
class StateFolder {
public:
    class Lock {
    public:
        explicit Lock(const Fd& folder);
        Lock(Lock&&) = default;
        ~Lock();

    private:
        Fd folder_;
    };

    static constexpr const char* start_socket = "start.sock";  // There until the container is started.

    static constexpr std::string_view reserved_prefix = "vm:";  // Of ids that no caller can choose.

    static void check_id(const std::string& id);

    // Returns an empty folder, locked. Refuses an id that is in use.
    static std::pair<StateFolder, Lock> claim(const std::string& root, const std::string& id);
    static StateFolder open(const std::string& root, const std::string& id);
    static std::vector<std::string> list(const std::string& root);

    const Fd& fd() const { return folder_; }
    Lock lock() const { return Lock(folder_); }

    bool has_state() const;
    StoredState read_state() const;
    void write_state(const StoredState& stored) const;
    Json read_config() const;
    void write_config(const Json& config) const;

    std::string name() const;
    void rename(const std::string& id);
    void remove() const;  // Under the lock.

private:
    StateFolder(std::string path, Fd folder) : path_(std::move(path)), folder_(std::move(folder)) {}
    bool removed() const;
    void remove_files() const;

    std::string path_;
    Fd folder_;
};

}  // namespace runcell::runtime
