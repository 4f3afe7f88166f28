#include "stage/commits.h"

#include <unistd.h>

#include "base/file.h"
#include "base/glob.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "git/repository.h"
#include "stage/binary_diff.h"
#include "stage/diff.h"

namespace runcell::stage {
namespace {

bool is_object_id(const std::string& text) {
    return (text.size() == 40 || text.size() == 64) &&
           text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::string short_form(const std::string& value) {
    return value.empty()         ? "none"
           : is_object_id(value) ? value.substr(0, 7)
                                 : printable(value.substr(0, 200));
}

// Git takes nothing from these as a command or a setting.
bool is_bookkeeping(const std::string& name, const Change& change) {
    static const std::vector<Glob> known = [] {
        std::vector<Glob> globs;
        for (const char* text :
             {"/objects", "/refs", "/logs", "/packed-refs", "/description", "/hooks/*.sample"})
            globs.push_back(Glob::parse(text));
        for (const char* text : {"*HEAD", "index", "*MSG", "AUTO_MERGE", "logs"}) {
            for (const char* place : {"/", "/worktrees/*"})
                globs.push_back(Glob::parse(format("{}/{}", place, text)));
        }
        return globs;
    }();
    const bool is_plain = !change.after || S_ISREG(change.after->mode);
    return change.is_folder() || (is_plain && any_covers(known, name) && !name.ends_with("alternates"));
}

bool is_as_committed(const Change& change, const std::string& mode, const std::string& id) {
    if (!is_file_or_symlink(change.after)) return parse_number<mode_t>(mode, 8) == 0U;
    const Fd contents = S_ISLNK(change.after->mode) ? make_memory_file(change.after->target)
                                                    : change.stage->upper.open_regular(change.path, O_RDONLY);
    return blob_id(contents, id.size()) == id;
}

// Git reads objects only in a repository, and the run may have made the first.
class EmptyRepository {
public:
    explicit EmptyRepository(const Fd& parent) : parent_(parent) {
        for (const char* part : {"", "/objects", "/refs"})
            check(::mkdirat(parent.get(), (name_ + part).c_str(), 0700), "make a repository");
        replace_file("HEAD", "ref: refs/heads/none\n", open_folder(name_, parent.get()));
    }
    EmptyRepository(const EmptyRepository&) = delete;
    EmptyRepository& operator=(const EmptyRepository&) = delete;

    ~EmptyRepository() {
        try {
            fs::remove_tree(parent_, name_);
        } catch (const std::exception&) {
            // It goes with the stage.
        }
    }

    std::string path() const { return join_path(real_path(path_through_proc(parent_)), name_); }

private:
    const Fd& parent_;
    const std::string name_ = format("repository-{:016x}", random_value<std::uint64_t>());
};

}  // namespace

Commits::Commits(const std::vector<Stage>& stages, const std::vector<Change>& changes) {
    const auto tree =
        std::ranges::find(stages, false, [](const Stage& stage) { return stage.named_from.empty(); });
    const auto apart = std::ranges::find(stages, true, &Stage::is_repository);
    if (tree == stages.end()) return;
    tree_ = &*tree;
    store_ = apart != stages.end() ? &*apart : tree_;
    folder_ = store_->is_repository ? "/" : "/.git";
    const auto repository = store_->is_repository ? git::find_repository(tree_->source) : std::nullopt;
    head_ = repository ? relative_path(repository->own_folder + "/HEAD", repository->common_folder) : "HEAD";
    // Git would follow a link out of the stage, or wait on a FIFO.
    const auto misleads_git = [&](const Change& change) {
        return is_in_repository(change) &&
               (is_within(change.path, join_path(folder_, "objects")) || change.path == folder_) &&
               !accounts_for(change);
    };
    try {
        if (std::ranges::any_of(changes, misleads_git)) fail("there is more than files among its objects");
        find_moves(changes);
        if (!tips_.empty()) commit_lines_ = ask_log({"--format=commit    %h %s"});
        if (!tips_.empty()) compare_heads(changes);
    } catch (const std::runtime_error& error) {
        log::warning(format("the run's changes to the repository are shown as files: {}", error.what()));
        *this = Commits({}, {});
    }
}

bool Commits::is_in_repository(const Change& change) const {
    return change.stage == store_ && is_within(change.path, folder_);
}

bool Commits::accounts_for(const Change& change) const {
    return is_in_repository(change) && is_bookkeeping(relative_path(change.path, folder_), change);
}

bool Commits::is_committed(const Change& change) const {
    return change.stage == tree_ && committed_.contains(change.path);
}

std::optional<std::string> Commits::read(const std::string& name, bool staged) const {
    const std::string path = join_path(folder_, name);
    const fs::StageJournal::History history = store_->journal.of(path);
    const bool is_staged = staged && !history.settled && (history.hidden || store_->upper.find(path));
    const fs::Tree& tree = is_staged ? store_->upper : store_->lower;
    const std::optional<fs::Tree::Found> found = tree.find(path);
    if (!found || !S_ISREG(found->status.stx_mode)) return std::nullopt;
    return std::string(trim(read_to_end(tree.open_regular(path, O_RDONLY).get())));
}

std::string Commits::value_of(const std::string& ref, bool staged, int depth) const {
    constexpr std::string_view symbolic = "ref: ";
    const auto packed = packed_[staged].find(ref);
    std::string value = read(ref, staged).value_or(packed != packed_[staged].end() ? packed->second : "");
    if (depth == 0 || !value.starts_with(symbolic)) return value;
    return value_of(value.substr(symbolic.size()), staged, depth - 1);
}

void Commits::find_moves(const std::vector<Change>& changes) {
    if (std::ranges::none_of(changes, [&](const Change& change) { return is_in_repository(change); })) return;
    std::set<std::string> refs = {head_};
    for (const bool staged : {false, true}) {
        for (const std::string& line : split(read("packed-refs", staged).value_or(""), '\n')) {
            const std::vector<std::string> words = split(line, ' ');
            if (words.size() == 2) packed_[staged][words[1]] = words[0];
        }
    }
    for (const auto& side : packed_) {
        for (const auto& [ref, value] : side) {
            if (!packed_[0].contains(ref) || !packed_[1].contains(ref) || packed_[0][ref] != packed_[1][ref])
                refs.insert(ref);
        }
    }
    for (const Change& change : changes) {
        const std::string name = is_in_repository(change) ? relative_path(change.path, folder_) : "";
        if (name.starts_with("refs/") ||
            (name.ends_with("/HEAD") && name.find("logs/") == std::string::npos) || name == "HEAD")
            refs.insert(name);
    }
    for (const std::string& ref : refs) {
        const std::string before = value_of(ref, false), after = value_of(ref, true);
        if (before == after) continue;
        ref_lines_ +=
            format("{:<9} {}: {} -> {}\n", "ref", printable(ref), short_form(before), short_form(after));
        if (is_object_id(after) && !ref.starts_with("refs/remotes/")) tips_.push_back(after);
    }
}

std::string Commits::ask_git(const std::vector<std::string>& arguments) const {
    std::optional<EmptyRepository> empty;
    if (!read("HEAD", false)) empty.emplace(store_->work);
    CommandPlan plan = git::reading_command("/", arguments);
    plan.environment.push_back("GIT_DIR=" + (empty ? empty->path() : join_path(store_->source, folder_)));
    if (const auto objects = store_->upper.find(join_path(folder_, "objects")))
        plan.environment.push_back("GIT_ALTERNATE_OBJECT_DIRECTORIES=" +
                                   Json(real_path(path_through_proc(objects->file))).dump());
    return RunningCommand(plan).finish();
}

std::string Commits::ask_log(std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(),
                     {"log", "--reverse", "--no-color", "--no-ext-diff", "--no-textconv", "--no-decorate"});
    arguments.insert(arguments.end(), tips_.begin(), tips_.end());
    arguments.insert(arguments.end(), {"--not", "--all", "--"});
    return ask_git(arguments);
}

void Commits::compare_heads(const std::vector<Change>& changes) {
    constexpr int deepest = 5;
    const std::string before = value_of(head_, false, deepest), after = value_of(head_, true, deepest);
    if (!is_object_id(after) || before == after) return;
    const std::string from =
        is_object_id(before) ? before : std::string(trim(ask_git({"hash-object", "-t", "tree", "--stdin"})));
    const std::vector<std::string> fields =
        split(ask_git({"diff-tree", "-r", "-z", "--no-renames", from, after}), '\0');
    std::map<std::string, const Change*> by_path;
    for (const Change& change : changes) {
        if (change.stage == tree_) by_path[change.path] = &change;
    }
    // ":OLD-MODE NEW-MODE OLD-ID NEW-ID STATUS", and then the path.
    for (std::size_t at = 0; at + 1 < fields.size(); at += 2) {
        const std::vector<std::string> words = split(fields[at], ' ');
        const std::string path = join_path("/", fields[at + 1]);
        committed_.insert(path);
        const auto change = by_path.find(path);
        if (change == by_path.end()) {
            is_shown_by_files_ = false;
        } else if (!is_as_committed(*change->second, words.at(1), words.at(3))) {
            changed_since_.push_back(change->second->host_path());
        }
    }
    std::erase(tips_, after);
    is_shown_by_files_ = is_shown_by_files_ && tips_.empty() && changed_since_.empty();
    tips_.push_back(after);
}

std::string Commits::lines() const {
    std::string text;
    for (const std::string& line : split(commit_lines_, '\n')) text += printable(line) + '\n';
    return text + ref_lines_;
}

std::string Commits::log() const {
    if (empty()) return ref_lines_;
    const bool is_shown = is_shown_by_files_ && !committed_.empty();
    return ask_log({"--format=medium", "-m", is_shown ? "--stat" : "--patch"}) + '\n' + ref_lines_;
}

}  // namespace runcell::stage
