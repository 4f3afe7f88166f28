#include "fs/change_watch.h"

#include <sys/epoll.h>
#include <sys/fanotify.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "base/error.h"

namespace runcell::fs {
namespace {

constexpr std::uint64_t changes_to_contents = FAN_MODIFY | FAN_CLOSE_WRITE;

std::uint64_t events_for(mode_t type) {
    constexpr std::uint64_t of_any = FAN_ATTRIB | FAN_MOVE_SELF | FAN_DELETE_SELF;
    switch (type) {
    case S_IFREG:
        return of_any | changes_to_contents;
    case S_IFDIR:
        return of_any | FAN_MODIFY | FAN_CREATE | FAN_DELETE | FAN_MOVE | FAN_ONDIR;
    case S_IFLNK:
        return of_any | FAN_MODIFY;  // Which is also the event for setting the mtime alone.
    default:
        return of_any;
    }
}

// `handle` is a file_handle: its size, its type and its bytes. Two files with one key only cost each other
// requests.
std::size_t key_of(const char* handle) {
    std::uint32_t size = 0;
    std::memcpy(&size, handle, sizeof size);
    return std::hash<std::string_view>()({handle, sizeof(file_handle) + size});
}

std::optional<std::size_t> key_of(const Fd& file) {
    constexpr int only_to_identify = 0x200;  // AT_HANDLE_FID, of Linux 6.5. overlayfs gives no other kind.
    for (const int flags : {AT_EMPTY_PATH | only_to_identify, AT_EMPTY_PATH}) {
        alignas(file_handle) char bytes[sizeof(file_handle) + MAX_HANDLE_SZ];
        auto* handle = new (bytes) file_handle{.handle_bytes = MAX_HANDLE_SZ};
        if (int mount = 0; ::name_to_handle_at(file.get(), "", handle, &mount, flags) == 0)
            return key_of(bytes);
        if (errno != EINVAL) break;
    }
    return std::nullopt;
}

}  // namespace

ChangeWatch::ChangeWatch() : alarm_(check(::epoll_create1(EPOLL_CLOEXEC), "watch files")) {}

void ChangeWatch::add_to_alarm(const Fd& source, std::uint32_t events) const {
    epoll_event wanted{.events = events};
    check(::epoll_ctl(alarm_.get(), EPOLL_CTL_ADD, source.get(), &wanted), "watch files");
}

void ChangeWatch::open(std::size_t mark_limit) {
    own_pid_ = ::getpid();
    mark_limit_ = mark_limit;
    // A user gets 128 groups. Root's are left to the host's services, by making each under a uid that is
    // nobody's.
    const bool is_disguised = ::geteuid() == 0 && ::seteuid(0x7ffe0000 - own_pid_) == 0;
    group_ = Fd(::fanotify_init(FAN_CLASS_NOTIF | FAN_REPORT_FID | FAN_NONBLOCK | FAN_CLOEXEC, O_RDONLY));
    if (is_disguised) check(::seteuid(0), "become root again");
    if (!group_) return;
    std::signal(SIGIO, SIG_IGN);  // For a lease that is broken in the moment for which it is held.
    add_to_alarm(group_);
    polled_ = {{group_.get(), POLLIN}};
}

void ChangeWatch::attach(const std::optional<ChangeTable>& table) {
    const std::lock_guard lock(mutex_);
    table_ = group_ ? table : std::nullopt;
    is_active_ = table_.has_value();
    if (marks_ > 0) start_afresh();
    if (table) table->note_everything();
}

void ChangeWatch::add_mounts(const std::string& name, MountTable mounts) {
    if (!group_) return;
    add_to_alarm(mounts.alarm, POLLPRI);
    const std::lock_guard lock(mutex_);
    polled_.push_back({mounts.news.get(), POLLPRI});
    mounts_[name] = std::move(mounts);
}

void ChangeWatch::remove_mounts(const std::string& name) {
    const std::lock_guard lock(mutex_);
    const auto removed = mounts_.extract(name);
    if (!removed) return;
    ::epoll_ctl(alarm_.get(), EPOLL_CTL_DEL, removed.mapped().alarm.get(), nullptr);
    std::erase_if(polled_, [&](const pollfd& one) { return one.fd == removed.mapped().news.get(); });
}

int ChangeWatch::mark(const std::shared_ptr<Subject>& subject, mode_t type, const Fd& file) {
    const std::optional<std::size_t> key = key_of(file);
    if (!key) return errno;
    const std::lock_guard lock(mutex_);
    if (marks_ >= mark_limit_) start_afresh();  // Each keeps an inode in the host's memory.
    if (::fanotify_mark(group_.get(), FAN_MARK_ADD, events_for(type), AT_FDCWD, own_name(file).c_str()) < 0)
        return errno;
    subject->is_marked = true;
    subject->key = *key;
    ++marks_;
    for (auto [entry, end] = subjects_.equal_range(*key); entry != end; ++entry) {
        if (const auto known = entry->second.lock(); known && known != subject) continue;
        if (entry->second.expired()) --marks_;  // It was the same mark.
        entry->second = subject;
        return 0;
    }
    subjects_.emplace(*key, subject);
    return 0;
}

bool ChangeWatch::guard(Subject& subject, const std::shared_ptr<const Fd>& file) {
    const std::lock_guard lock(mutex_);
    if (!subject.is_marked || ::fanotify_mark(group_.get(), FAN_MARK_ADD, FAN_OPEN, file->get(), nullptr) < 0)
        return false;
    subject.guarded = file;
    subject.writers = Writers::none;
    return true;
}

void ChangeWatch::end_guard(Subject& subject, const Fd& file, Writers now) {
    const std::lock_guard lock(mutex_);
    if (subject.writers.exchange(now) != Writers::none) return;
    const auto [first, end] = subjects_.equal_range(subject.key);
    const auto is_guarded = [](const auto& entry) {
        const std::shared_ptr<Subject> twin = entry.second.lock();
        return twin && twin->writers == Writers::none;
    };
    if (std::none_of(first, end, is_guarded)) ignore_opens(file);
}

// If this fails, there are only more events.
void ChangeWatch::ignore_opens(const Fd& file) const {
    ::fanotify_mark(group_.get(), FAN_MARK_REMOVE, FAN_OPEN, file.get(), nullptr);
}

void ChangeWatch::note(NodeId node, ChangeTable::Part part) {
    const std::lock_guard lock(mutex_);
    if (table_) table_->note(node, part);
}

void ChangeWatch::publish() {
    if (!group_) return;
    const std::lock_guard lock(mutex_);
    const int ready = uninterrupted([&] { return ::poll(polled_.data(), polled_.size(), 0); });
    if (ready == 0) return;
    const bool has_events = ready < 0 || polled_.front().revents != 0;
    if (table_ && ready != (has_events ? 1 : 0)) table_->note_everything();
    if (has_events) read_events();
}

// Another process could write faster than this reads, so there is an end to it.
void ChangeWatch::read_events() {
    constexpr std::size_t largest_event = 256,
                          handle_offset = FAN_EVENT_METADATA_LEN + sizeof(fanotify_event_info_fid);
    char buffer[16 << 10];
    bool is_complete = true;
    for (int reads_left = 128; reads_left > 0; --reads_left) {
        const std::size_t size = std::max<ssize_t>(::read(group_.get(), buffer, sizeof buffer), 0);
        fanotify_event_metadata event{};
        for (std::size_t at = 0; at < size; at += event.event_len) {
            std::memcpy(&event, &buffer[at], sizeof event);
            // One that says that the queue overflowed names no file.
            is_complete = is_complete && event.event_len > handle_offset &&
                          take_event(event.mask, event.pid == own_pid_, key_of(&buffer[at + handle_offset]));
        }
        if (size + largest_event < sizeof buffer) return is_complete ? void() : start_afresh();
    }
    start_afresh();
}

// Says whether the file is known.
bool ChangeWatch::take_event(std::uint64_t mask, bool is_own, std::size_t file_key) {
    const auto [first, end] = subjects_.equal_range(file_key);
    if (first == end || !table_) return !table_;
    // The guest knows what it did to a node, but not that another of its nodes is the same file.
    const bool is_news = !is_own || (mask != FAN_OPEN && std::count_if(first, end, [](const auto& entry) {
                                                             return !entry.second.expired();
                                                         }) > 1);
    const bool is_gone = (mask & FAN_DELETE_SELF) != 0;  // With its mark.
    for (auto entry = first; entry != end;) {
        const std::shared_ptr<Subject> subject = entry->second.lock();
        if (is_gone && (!subject || subject->is_marked.exchange(false)) && marks_ > 0) --marks_;
        entry = is_gone && !subject ? subjects_.erase(entry) : std::next(entry);
        if (!subject || !(is_news || is_gone)) continue;
        const bool is_opened = !is_own && (mask & FAN_OPEN) != 0;
        const bool was_alone = is_opened && subject->writers.exchange(Writers::possible) == Writers::none;
        if (const auto file = was_alone ? subject->guarded.lock() : nullptr) ignore_opens(*file);
        if (mask != FAN_OPEN || was_alone) table_->note(subject->node, ChangeTable::names_and_attributes);
        if ((mask & changes_to_contents) != 0) table_->note(subject->node, ChangeTable::contents);
    }
    return true;
}

void ChangeWatch::start_afresh() {
    check(::fanotify_mark(group_.get(), FAN_MARK_FLUSH, 0, AT_FDCWD, nullptr), "stop watching files");
    // What is queued is covered by the floor below, and some of it is about nodes that are now forgotten.
    for (char discarded[16 << 10]; ::read(group_.get(), discarded, sizeof discarded) > 0;) {
    }
    marks_ = 0;
    std::erase_if(subjects_, [](const auto& entry) {
        const std::shared_ptr<Subject> subject = entry.second.lock();
        if (!subject) return true;
        subject->is_marked = false;
        Writers alone = Writers::none;
        subject->writers.compare_exchange_strong(alone, Writers::unknown);
        return false;
    });
    if (table_) table_->note_everything();
}

}  // namespace runcell::fs
