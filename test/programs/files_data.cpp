// files_data check FOLDER...   checks that every way to a file's contents agrees with the others
// files_data sync HOW FILE     overwrites a page of FILE, syncs it that way, and prints the outcome
#include <sys/mman.h>
#include <sys/sendfile.h>

#include <cstring>
#include <random>

#include "test/programs/files.h"

namespace runcell::test {
namespace {

constexpr off_t page = 4096, mebibyte = 1 << 20;

char* map_shared(const Fd& file, std::size_t size) {
    void* pages = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    require(pages != MAP_FAILED);
    return static_cast<char*>(pages);
}

void mappings() {
    make_file("file", std::string(page, '.'));
    char* pages = map_shared(open_file("file", O_RDWR | O_APPEND), page);
    require(in_child([] { map_shared(open_file("file", O_RDWR), page)[1] = 'c'; }).reap() == 0);
    pages[0] = 'p';
    require(pages[1] == 'c' && read_file("file").starts_with("pc."));
    pages[2] = '!';  // Left to the exit; the host looks for it.
}

void unnamed_files() {
    const Fd file = open_file(".", O_RDWR | O_TMPFILE, 0600);
    write_all(file.get(), "kept");
    require(list_folder(open_folder(".")).empty() && status_of(file).st_nlink == 0);
    require(::linkat(AT_FDCWD, path_through_proc(file).c_str(), AT_FDCWD, "named", AT_SYMLINK_FOLLOW) == 0);
    require(read_file("named") == "kept" && status_of(file).st_nlink == 1);
}

void holes() {
    const Fd file = make_file("sparse", "head");
    const off_t far = 5000 * mebibyte;
    require(::pwrite(file.get(), "tail", 4, far) == 4 && status_of(file).st_blocks * 512 < mebibyte);
    require(::lseek(file.get(), mebibyte, SEEK_DATA) == far && ::lseek(file.get(), 0, SEEK_HOLE) < far);
    require(::fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, mebibyte) == 0);
    require(::lseek(file.get(), 0, SEEK_DATA) == far && ::unlink("sparse") == 0);

    const Fd reserved = make_file("reserved");
    require(::fallocate(reserved.get(), FALLOC_FL_KEEP_SIZE, 0, mebibyte) == 0);
    require(status_of(reserved).st_size == 0 && status_of(reserved).st_blocks * 512 >= mebibyte);
    require(::fallocate(reserved.get(), 0, 0, page) == 0 && status_of(reserved).st_size == page);
}

void appends() {
    const auto append = [] {
        const Fd log = open_file("log", O_WRONLY | O_CREAT | O_APPEND, 0644);
        for (int line = 0; line < 50; ++line) write_all(log.get(), "line\n");
    };
    const Process other = in_child(append);
    append();
    require(other.reap() == 0 && read_file("log").size() == 500);
}

// Changes a file through several descriptors and a mapping, and reads it back through others.
void mixed_access() {
    constexpr std::size_t largest = 16 * page;
    const Fd both = make_file("file"), copy = make_file("copy");
    const Fd writer = open_file("file", O_WRONLY), reader = open_file("file", O_RDONLY);
    char* pages = map_shared(both, largest);
    std::string expected;
    std::mt19937 random(1);

    for (int step = 0; step < 200; ++step) {
        const std::size_t at = random() % (largest - 2 * page);
        const std::string data(random() % (2 * page) + 1, static_cast<char>('a' + step % 26));
        const int fd = (random() % 2 == 0 ? both : writer).get();
        const std::size_t start = std::min(at, expected.size());
        const std::size_t overlap = std::min(data.size(), expected.size() - start);
        switch (random() % 6) {
        case 0:
            require(::ftruncate(fd, at) == 0);
            expected.resize(at);
            break;
        case 1:
            data.copy(pages + start, overlap);
            expected.replace(start, overlap, data, 0, overlap);
            break;
        case 2:
            require(::fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, at, data.size()) == 0);
            expected.replace(start, overlap, overlap, '\0');
            break;
        default:
            require(::pwrite(fd, data.data(), data.size(), at) == std::ssize(data));
            expected.resize(std::max(expected.size(), at + data.size()));
            expected.replace(at, data.size(), data);
        }

        off_t from = 0;
        switch (random() % 6) {
        case 0:
            require(std::string_view(pages, expected.size()) == expected);
            break;
        case 1:
            require(::lseek(reader.get(), 0, SEEK_SET) == 0 && read_to_end(reader.get()) == expected);
            break;
        case 2:
            require(::ftruncate(copy.get(), 0) == 0 && ::lseek(copy.get(), 0, SEEK_SET) == 0);
            require(::sendfile(copy.get(), reader.get(), &from, largest) == std::ssize(expected));
            require(read_file("copy") == expected);
            break;
        case 3:
            require(::ftruncate(copy.get(), 0) == 0 && ::lseek(copy.get(), 0, SEEK_SET) == 0);
            require(::copy_file_range(reader.get(), &from, copy.get(), nullptr, largest, 0) >= 0);
            require(read_file("copy") == expected);
            break;
        default:
            break;  // Let the changes pile up.
        }
    }
    require(read_file("file") == expected);
}

long write_and_sync(const std::string& how, const std::string& path) {
    const std::string data(page, 'x');
    if (how == "O_SYNC") return ::write(open_file(path, O_WRONLY | O_SYNC).get(), data.data(), page);
    if (how == "O_DSYNC") return ::write(open_file(path, O_RDWR | O_DSYNC).get(), data.data(), page);

    const Fd file = open_file(path, O_RDWR);
    if (how == "msync") return ::msync(std::memset(map_shared(file, page), 'x', page), page, MS_SYNC);
    write_all(file.get(), data);
    if (how == "fsync") return ::fsync(file.get());
    if (how == "fdatasync") return ::fdatasync(file.get());
    if (how == "syncfs") return ::syncfs(file.get());
    fail("{} is no way to sync", how);
}

}  // namespace
}  // namespace runcell::test

int main(int count, char** arguments) {
    using namespace runcell::test;
    if (count == 4 && std::strcmp(arguments[1], "sync") == 0) {
        return report_failure([&] {
            const bool synced = write_and_sync(arguments[2], arguments[3]) >= 0;
            std::puts(synced ? "synced" : ::strerrorname_np(errno));
        });
    }
    if (count < 3 || std::strcmp(arguments[1], "check") != 0) return 2;
    return run_checks({{"mappings", mappings},
                       {"unnamed-files", unnamed_files},
                       {"holes", holes},
                       {"appends", appends},
                       {"mixed-access", mixed_access}},
                      {arguments + 2, arguments + count});
}
