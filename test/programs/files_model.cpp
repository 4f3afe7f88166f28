// Checks that a container sees at once what is done to its files, by the host or by itself.
//
//   files_model drive SEED STEPS FOLDER COMMAND...  on the host. COMMAND runs `serve` on FOLDER
//   files_model drive-host ...                      the same, but the container only looks
//   files_model serve VIEW...                       mounts of that folder
//   files_model scribble FILE TEXT                  writes through a mapping alone, and waits
//
// After each random step, all that the container can see must be what a process on the host sees, as under
// runc.
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <cstdio>
#include <iostream>
#include <random>

#include "base/digest.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"

namespace {

using namespace runcell;

constexpr std::array names{"a", "b", "c", "d", "d/a", "d/b", "e", "e/a"};
constexpr std::size_t slots = 2, mapped_size = 4096;

enum Action : std::uint8_t {
    write_file,
    overwrite,
    append,
    cut,
    move,
    remove_file,
    make_folder,
    remove_folder,
    set_mode,
    set_mtime,
    link_inside,
    link_symbolic,
    hold,
    hold_writable,
    write_held,
    shared_actions,
    // Only the host's:
    link_outside = shared_actions,
    write_outside,
    map_file,
    write_mapped,
    unmap,
    all_actions
};

struct Step {
    int action = 0;
    std::size_t first = 0, second = 0, number = 0;
};

std::string hash_of(std::string_view bytes) {
    return format("{}:{}", bytes.size(), sha256(std::string(bytes)).substr(0, 8));
}

// One side's view of the folder, with the files that it holds open.
class View {
public:
    explicit View(std::string folder) : folder_(std::move(folder)) {}

    // Many steps fail, which is as good a step as any.
    int take(const Step& step) {
        const std::string one = path(step.first), other = path(step.second);
        const std::string text(step.number % 3 == 0 ? 9000 : 20, static_cast<char>('a' + step.number % 26));
        const std::string outside = format("{}/../outside{}", folder_, step.second % slots);
        Fd& held = held_[step.second % slots];
        // clang-format off
        switch (step.action) {
        case write_file:    return put(one, O_CREAT | O_TRUNC, text);
        case overwrite:     return overwrite_unseen(one, text);
        case append:        return put(one, O_APPEND, text);
        case cut:           return outcome(::truncate(one.c_str(), static_cast<off_t>(step.number % 6000)));
        case move:          return outcome(::rename(one.c_str(), other.c_str()));
        case remove_file:   return outcome(::unlink(one.c_str()));
        case make_folder:   return outcome(::mkdir(one.c_str(), 0755));
        case remove_folder: return outcome(::rmdir(one.c_str()));
        case set_mode:      return outcome(::chmod(one.c_str(), 0700 | (step.number & 077)));
        case set_mtime:     return set_time(one, {static_cast<time_t>(step.number), 0});
        case link_inside:   return outcome(::link(one.c_str(), other.c_str()));
        case link_symbolic: return outcome(::symlink(step.number % 2 == 0 ? "a" : "b", one.c_str()));
        case hold:          held = Fd(::open(one.c_str(), O_RDONLY | O_CLOEXEC)); return 0;
        case hold_writable: held = Fd(::open(one.c_str(), O_RDWR | O_CLOEXEC)); return 0;
        case write_held:    return outcome(::pwrite(held.get(), text.data(), text.size(), 0));
        case link_outside:  ::unlink(outside.c_str()); return outcome(::link(one.c_str(), outside.c_str()));
        case write_outside: return put(outside, step.number % 2 == 0 ? O_APPEND : 0, text);
        case map_file:      return map(one);
        case write_mapped:  return write_to_mapping(text);
        default:            return map("");
        }
        // clang-format on
    }

    void take_as_reader(Step step) {
        const bool was_to_write = std::exchange(step.action, hold) == hold_writable;
        take(step);
        Fd& held = held_[step.second % slots];
        if (was_to_write && held && S_ISDIR(status_of(held).st_mode)) held = Fd();
    }

    std::string observe() const {
        std::string seen = "top " + join(list_folder(open_folder(folder_)), ",");
        for (std::size_t index = 0; index < names.size(); ++index) {
            struct stat status {};
            const std::string name = path(index);
            if (::lstat(name.c_str(), &status) < 0) {
                seen += format("|{} {}", names[index], describe_errno(errno));
                continue;
            }
            // Opened first, since the time of a write through a mapping is promised only then.
            const Fd file(S_ISLNK(status.st_mode) ? -1 : ::open(name.c_str(), O_RDONLY | O_CLOEXEC));
            seen +=
                format("|{} {}", names[index], file ? describe(file) : std::to_string(status.st_mtim.tv_sec));
            if (!S_ISLNK(status.st_mode))
                seen += format(" {:o} {} {}", status.st_mode, status.st_nlink, status.st_size);
        }
        for (const Fd& held : held_) seen += "|held " + (held ? describe(held) : "none");
        return seen;
    }

private:
    std::string path(std::size_t index) const {
        return format("{}/{}", folder_, names[index % names.size()]);
    }
    static int outcome(long result) { return result < 0 ? errno : 0; }

    static int put(const std::string& path, int flags, const std::string& text) {
        const Fd file(::open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0644));
        return file ? outcome(::write(file.get(), text.data(), text.size())) : errno;
    }

    static int set_time(const std::string& path, timespec modified) {
        const timespec times[] = {{0, UTIME_OMIT}, modified};
        return outcome(::utimensat(AT_FDCWD, path.c_str(), times, AT_SYMLINK_NOFOLLOW));
    }

    // The size and the mtime stay as they were.
    static int overwrite_unseen(const std::string& path, const std::string& text) {
        struct stat before {};
        if (::lstat(path.c_str(), &before) < 0 || !S_ISREG(before.st_mode)) return EINVAL;
        return put(path, 0, text.substr(0, before.st_size)) + set_time(path, before.st_mtim);
    }

    int map(const std::string& path) {
        if (mapping_ != nullptr) ::munmap(std::exchange(mapping_, nullptr), mapped_size);
        mapped_file_ = Fd(::open(path.c_str(), O_RDWR | O_CLOEXEC));
        if (!mapped_file_) return errno;
        mapping_ =
            static_cast<char*>(::mmap(nullptr, mapped_size, PROT_WRITE, MAP_SHARED, mapped_file_.get(), 0));
        return 0;
    }

    int write_to_mapping(const std::string& text) const {
        if (mapping_ == nullptr) return EBADF;
        text.copy(mapping_, std::min<std::size_t>(status_of(mapped_file_).st_size, mapped_size));
        return 0;
    }

    // A file is read in each of the three ways.
    static std::string describe(const Fd& file) {
        const struct stat status = status_of(file);
        const std::string head =
            format("{:o} {} {}.{} {}.{}", status.st_mode, status.st_nlink, status.st_mtim.tv_sec,
                   status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
        if (S_ISDIR(status.st_mode))
            return status.st_nlink == 0 ? "gone" : head + ' ' + join(list_folder(file), ",");
        const auto size = static_cast<std::size_t>(status.st_size);
        if (size == 0) return head + ' ' + read_again(file);
        void* pages = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
        const std::string mapped = hash_of({static_cast<char*>(pages), size});
        ::munmap(pages, size);
        Pipe pipe = make_pipe();
        off_t offset = 0;
        check(::sendfile(pipe.write.get(), file.get(), &offset, 16 << 10), "splice");
        pipe.write = Fd();
        return format("{} {} {} {}", head, hash_of(read_again(file)), mapped,
                      hash_of(read_to_end(pipe.read.get())));
    }

    std::string folder_;
    std::array<Fd, slots> held_;
    Fd mapped_file_;
    char* mapping_ = nullptr;
};

// Each line is a view's number and a step. Action -1 only looks.
int serve(const std::vector<std::string>& folders) {
    std::vector<View> views(folders.begin(), folders.end());
    std::size_t view = 0;
    for (Step step; std::cin >> view >> step.action >> step.first >> step.second >> step.number;) {
        View& chosen = views.at(view % views.size());
        std::cout << (step.action < 0 ? chosen.observe() : std::to_string(chosen.take(step))) << '\n'
                  << std::flush;
    }
    return 0;
}

int drive(unsigned seed, int steps, const std::string& folder, const std::vector<std::string>& command,
          bool only_host) {
    Pipe orders = make_pipe(), answers = make_pipe();
    const Child container = spawn({}, [&](Channel&) -> int {
        check(::dup2(orders.read.get(), STDIN_FILENO), "redirect");
        check(::dup2(answers.write.get(), STDOUT_FILENO), "redirect");
        execute(find_program(command.front()).value_or(command.front()), command, current_environment());
    });
    answers.write = Fd();
    const auto ask = [&](std::size_t view, const Step& step) {
        write_all(orders.write.get(),
                  format("{} {} {} {} {}\n", view, step.action, step.first, step.second, step.number));
        std::string answer;
        for (char buffer[4096]; !answer.ends_with('\n');) {
            const std::size_t count = read_some(answers.read.get(), buffer);
            if (count == 0) fail("the container has ended");
            answer.append(buffer, count);
        }
        return std::string(trim(answer));
    };

    View host(folder);
    std::array<View, 2> mirrors{View(folder), View(folder)};  // They hold what the container's views hold.
    std::mt19937 random(seed);
    for (int count = 0; count < steps; ++count) {
        // The host's own look has raised events, which must not do the work of the step's.
        const std::size_t watcher = random() % mirrors.size();
        ask(watcher, {-1});
        const bool by_host = random() % 3 != 0 || only_host;
        const std::size_t view = random() % mirrors.size();
        // Many are new files, or the folder would stay nearly empty.
        const auto action = static_cast<int>(
            random() % 6 == 0 ? unsigned{write_file} : random() % (by_host ? all_actions : shared_actions));
        const Step step{action, random(), random(), random()};
        const bool holds = action == hold || action == hold_writable;
        by_host ? void(host.take(step)) : void(ask(view, step));
        // For reading alone, so that no writer of the host's keeps the guest from caching.
        if (!by_host && holds) mirrors[view].take_as_reader(step);
        const std::string seen = ask(watcher, {-1}), expected = mirrors[watcher].observe();
        if (seen == trim(expected)) continue;
        fail("seed {}, step {}: after action {} on {} and {} by the {}\nexpected:\n{}\nseen:\n{}", seed,
             count, action, names[step.first % names.size()], names[step.second % names.size()],
             by_host ? "host" : "container", join(split(expected, '|'), "\n"), join(split(seen, '|'), "\n"));
    }
    orders.write = Fd();
    return container.process.reap();
}

int scribble(const std::string& path, const std::string& text) {
    void* page = ::mmap(nullptr, mapped_size, PROT_WRITE, MAP_SHARED, open_file(path, O_RDWR).get(), 0);
    text.copy(static_cast<char*>(page), text.size());
    return ::pause();
}

}  // namespace

int main(int count, char** values) try {
    const std::vector<std::string> words(values + 1, values + count);
    if (words.at(0) == "scribble") return scribble(words.at(1), words.at(2));
    if (words.at(0) == "serve") return serve({words.begin() + 1, words.end()});
    return drive(std::stoi(words.at(1)), std::stoi(words.at(2)), words.at(3),
                 {words.begin() + 4, words.end()}, words.at(0) == "drive-host");
} catch (const std::exception& error) {
    std::puts(error.what());
    return 1;
}
