#include "cli/stage_prompt.h"

#include "base/log.h"
#include "cli/command.h"
#include "cli/pager.h"
#include "stage/diff.h"
#include "stage/outline.h"

namespace runcell::cli {
namespace {

using stage::Change;
using stage::OutlineItem;

char ask(const std::string& question) {
    for (;;) {
        print(format("{} [y]es, [n]o, [a]ll the rest, [q]uit asking: ", question));
        std::string line;
        for (char letter = 0; letter != '\n'; line += letter) {
            if (read_some(STDIN_FILENO, {&letter, 1}) > 0) continue;
            if (line.empty()) fail("nothing was applied: the answers ended before the questions");
            letter = '\n';
        }
        const std::string answer = lower_case(trim(line));
        for (const std::string_view known : {"yes", "no", "all", "quit"}) {
            if (!answer.empty() && known.starts_with(answer)) return known.front();
        }
    }
}

class Interview {
public:
    Interview(const std::vector<Change>& changes, const stage::Commits& commits, stage::Selection& selection)
        : changes_(changes), commits_(commits), selection_(selection) {
        for (const Change& change : changes) holders_.insert(parent_path(change.host_path()));
    }

    std::set<std::string> hold() {
        for (OutlineItem& item : stage::outline_of(changes_, commits_, selection_.paths)) {
            if (answer_ == 'q') break;
            if (needs_asking(item)) put_question(item);
        }
        // A folder is made for what goes in it, and removed once all that it held has been.
        std::set<std::string> staying;
        for (auto change = changes_.rbegin(); change != changes_.rend(); ++change) {
            const std::string path = change->host_path();
            if (is_mere_holder(*change) && !change->after && !staying.contains(path)) accepted_.insert(path);
            if (!accepted_.contains(path)) staying.insert(parent_path(path));
        }
        return std::move(accepted_);
    }

private:
    bool is_mere_holder(const Change& change) const {
        return change.is_folder() && (!change.before || !change.after) &&
               holders_.contains(change.host_path());
    }

    bool needs_asking(const OutlineItem& item) const {
        const Change& first = item.changes.front();
        return item.kind != OutlineItem::Kind::single ||
               (!accepted_.contains(first.host_path()) && !is_mere_holder(first));
    }

    // A commit's files go with it, unless they have been changed again.
    void put_question(OutlineItem& item) {
        const bool is_single = item.kind == OutlineItem::Kind::single;
        const std::string name = printable(is_single ? item.changes.front().name : item.folder + '/');
        const bool has_commits = item.kind == OutlineItem::Kind::repository && !commits_.empty();
        std::string text = stage::diff_for(item, commits_);
        for (const Change& change : has_commits ? std::span(changes_) : std::span<const Change>()) {
            if (!commits_.is_committed(change) ||
                std::ranges::count(commits_.changed_since(), change.host_path()) > 0)
                continue;
            text += stage::diff_for({.changes = {change}}, commits_);
            item.changes.push_back(change);
        }
        if (!selection_.force && std::ranges::any_of(item.changes, &Change::conflicts))
            return log::warning(format("{} is left out: it is a conflict, which takes --force", name));
        if (answer_ != 'a') {
            const bool needs_naming = is_single && !stage::reason_to_hold_back(item.changes.front()).empty();
            print(stage::for_terminal(text, wants_colour()));
            answer_ = ask(has_commits ? "Apply these commits, with their files?"
                                      : format("Apply {}{}?", name,
                                               needs_naming ? ", which steers git or runcell" : ""));
            if (answer_ == 'y' && needs_naming) selection_.named.push_back(item.changes.front().host_path());
        }
        if (answer_ != 'y' && answer_ != 'a') return;
        for (const Change& change : item.changes) accepted_.insert(change.host_path());
    }

    const std::vector<Change>& changes_;
    const stage::Commits& commits_;
    stage::Selection& selection_;
    std::set<std::string> holders_, accepted_;
    char answer_ = 0;
};

}  // namespace

stage::Selection ask_for_each(const std::vector<Change>& changes, const stage::Commits& commits,
                              stage::Selection selection) {
    const std::vector<Change> chosen = stage::choose(changes, selection);
    selection.wants = [accepted = Interview(chosen, commits, selection).hold()](const Change& change) {
        return accepted.contains(change.host_path());
    };
    return selection;
}

}  // namespace runcell::cli
