#include "records/store.h"

#include <sys/file.h>
#include <unistd.h>

#include "base/error.h"
#include "base/field.h"
#include "base/file.h"
#include "base/path.h"
#include "fs/stage/tree.h"

namespace runcell::records {
namespace {

constexpr std::size_t time_digits = 19, id_limit = 200;
constexpr const char *begun = ".begun", *completed = ".json", *staged = ".stage", *dropped = ".dropped",
                     *root = ".root", *resumed = ".resumed";

bool is_name_of_run(std::string_view file) {
    return file.ends_with(begun) && file.find_first_not_of("0123456789") == time_digits &&
           file.find('/') == std::string::npos;
}

// A crash can leave a file that was not yet synced empty.
Json read_if_whole(const Fd& folder, const std::string& name) {
    const std::string text = read_if_exists(name, folder.get()).value_or("");
    return text.ends_with("}\n") ? within(name, [&] { return Json::parse(text); }) : Json();
}

}  // namespace

Fd open_records(const std::string& path) {
    std::vector<std::string> missing;
    for (std::string step = path; !exists(step); step = parent_path(step)) missing.push_back(step);
    Fd folder = open_private_folder(path);
    for (const std::string& made : missing)
        check(::fsync(open_folder(parent_path(made)).get()), "sync", made);
    return folder;
}

std::vector<Run> Run::all(const std::string& records) {
    std::vector<Run> runs;
    if (!exists(records)) return runs;
    const auto folder = std::make_shared<Fd>(open_private_folder(records));
    const std::vector<std::string> names = list_folder(*folder);
    for (auto name = names.rbegin(); name != names.rend(); ++name) {
        if (is_name_of_run(*name)) runs.push_back({folder, name->substr(0, name->rfind('.'))});
    }
    return runs;
}

std::optional<Run> Run::find(const std::string& records, const std::string& id) {
    if (is_name_of_run(id + begun) && exists(join_path(records, id + begun)))
        return Run(std::make_shared<Fd>(open_private_folder(records)), id);
    for (Run& run : all(records)) {
        if (run.is_called(id)) return std::move(run);
    }
    return std::nullopt;
}

Run Run::begin(const std::string& records, const std::string& id, std::chrono::nanoseconds now,
               const Json& record) {
    Run run(std::make_shared<Fd>(open_records(records)),
            format("{:0{}}-{}", now.count(), time_digits, id.substr(0, id_limit)));
    run.begun_ = open_file(run.name_ + begun, O_WRONLY | O_CREAT | O_EXCL, 0600, run.folder_->get());
    try {
        lock_file(run.begun_, LOCK_EX, "the record");
        write_all(run.begun_.get(), record.pretty());
    } catch (...) {
        run.remove();
        throw;
    }
    return run;
}

void Run::make_durable() const {
    check(::fdatasync(begun_.get()), "sync the record");
    check(::fsync(folder_->get()), "sync the folder of records");
}

// Into a second file and with no sync: if a crash takes it, the first still says that the run began.
void Run::complete(const Json& record) const {
    replace_file(name_ + completed, record.pretty(), *folder_);
}

void Run::sync_completed() const {
    fs::Tree(duplicate(folder_->get())).sync({'/' + name_ + completed, "/"});
}

bool Run::is_called(const std::string& id) const {
    return id == name_ || name_.substr(time_digits + 1) == id.substr(0, id_limit);
}

std::chrono::nanoseconds Run::began() const {
    return std::chrono::nanoseconds(parse_number<std::int64_t>(name_.substr(0, time_digits)).value_or(0));
}

bool Run::is_going_on() const {
    return !exists(name_ + completed, folder_->get()) &&
           ::flock(open_file(name_ + begun, O_RDONLY, 0, folder_->get()).get(), LOCK_SH | LOCK_NB) < 0;
}

Json Run::record() const {
    const bool going_on = is_going_on();
    Json record = read_if_whole(*folder_, name_ + completed);
    if (!Field(record)) {
        record = read_if_whole(*folder_, name_ + begun);
        if (!Field(record))
            record = Json::object({{"format", format_version}, {"id", name_.substr(time_digits + 1)}});
        record["status"] = going_on ? "running" : "interrupted";
    }
    if (Field(record)["format"].as<int>() != format_version)
        fail("the record {} is from a newer release of runcell", name_);
    return record;
}

std::string Run::stage_folder_name() const {
    return name_ + staged;
}

Fd Run::make_stage_folder() const {
    check(::mkdirat(folder_->get(), (name_ + staged).c_str(), 0700), "make the stage");
    return stage_folder();
}

Fd Run::stage_folder() const {
    return open_if_exists(name_ + staged, O_RDONLY | O_DIRECTORY, folder_->get());
}

Fd Run::lock_stages(int operation) const {
    Fd folder = stage_folder();
    if (folder) lock_file(folder, operation, "the stage");
    return folder;
}

// Renamed first, so that what a crash leaves of it is not taken for a stage with other changes.
void Run::discard(const std::string& part) const {
    const int folder = folder_->get();
    if (exists(name_ + dropped, folder)) fs::remove_tree(*folder_, name_ + dropped);
    if (!exists(part, folder)) return;
    check(::renameat(folder, part.c_str(), folder, (name_ + dropped).c_str()), "drop the stage");
    check(::fsync(folder), "sync the folder of records");
    fs::remove_tree(*folder_, name_ + dropped);
}

void Run::remove_stages() const {
    discard(name_ + staged);
}

std::string Run::root_folder_name() const {
    return name_ + root;
}

Fd Run::root_folder() const {
    return open_if_exists(name_ + root, O_RDONLY | O_DIRECTORY, folder_->get());
}

void Run::note_resumed() const {
    open_file(name_ + resumed, O_WRONLY | O_CREAT, 0600, folder_->get());
    check(::fsync(folder_->get()), "sync the folder of records");
}

bool Run::has_resumed() const {
    return exists(name_ + resumed, folder_->get());
}

std::uint64_t Run::bytes_on_disk() const {
    constexpr std::uint64_t block_size = 512;
    std::uint64_t blocks = 0;
    for (const char* part : {staged, root}) {
        Fd folder = open_if_exists(name_ + part, O_PATH | O_DIRECTORY, folder_->get());
        if (!folder) continue;
        const fs::Tree tree(std::move(folder));
        for (const std::string& path : tree.all_paths()) {
            if (const auto found = tree.find(path)) blocks += found->status.stx_blocks;
        }
    }
    return blocks * block_size;
}

void Run::remove() const {
    remove_stages();
    ::unlinkat(folder_->get(), (name_ + resumed).c_str(), 0);
    discard(name_ + root);
    ::unlinkat(folder_->get(), (name_ + completed).c_str(), 0);
    check(::unlinkat(folder_->get(), (name_ + begun).c_str(), 0), "remove the record", name_);
}

}  // namespace runcell::records
