// The folder of run records and stages. A stored format: docs/formats.md describes it.
#pragma once

#include <chrono>
#include <memory>

#include "base/fd.h"
#include "base/json.h"

namespace runcell::records {

// Makes the folder if need be, so that it outlasts a crash.
Fd open_records(const std::string& path);

class Run {
public:
    static constexpr int format_version = 1;

    static std::vector<Run> all(const std::string& records);                            // The newest first.
    static std::optional<Run> find(const std::string& records, const std::string& id);  // Or its name.

    // Adds a run, which counts as going on until this object and its copies in children are gone.
    static Run begin(const std::string& records, const std::string& id, std::chrono::nanoseconds now,
                     const Json& record);
    void make_durable() const;
    void complete(const Json& record) const;
    void sync_completed() const;
    std::vector<int> descriptors() const { return {folder_->get(), begun_.get()}; }

    const std::string& name() const { return name_; }
    bool is_called(const std::string& id) const;  // By its id or its name.
    std::chrono::nanoseconds began() const;
    bool is_going_on() const;
    Json record() const;

    std::string stage_folder_name() const;
    Fd make_stage_folder() const;
    Fd stage_folder() const;              // Empty if the run has none, or no longer.
    Fd lock_stages(int operation) const;  // The same, under flock.
    void remove_stages() const;

    // A `try` also keeps what it wrote to its root, as one more stage that is never applied.
    std::string root_folder_name() const;
    Fd root_folder() const;  // Empty if it has none.

    // A run that goes on from another has its stages only once they have been taken over whole.
    void note_resumed() const;
    bool has_resumed() const;

    std::uint64_t bytes_on_disk() const;  // A file that runs share counts for each.
    void remove() const;

private:
    Run(std::shared_ptr<Fd> folder, std::string name) : folder_(std::move(folder)), name_(std::move(name)) {}

    void discard(const std::string& part) const;

    std::shared_ptr<Fd> folder_;
    std::string name_;
    Fd begun_;
};

}  // namespace runcell::records
