#include "guest/mappings.h"

#include <fcntl.h>
#include <sys/file.h>

#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace runcell::guest {
namespace {

// Empty if the process has ended.
std::vector<std::string> lines_of(pid_t pid, std::string_view name) try {
    return split(read_file(format("/proc/{}/{}", pid, name)), '\n');
} catch (const SystemError&) {
    return {};
}

// As maps spells them. No other file system may be touched: a frozen process could be serving it.
std::set<std::string> host_devices(pid_t pid) {
    std::set<std::string> devices;
    for (const std::string& line : lines_of(pid, "mountinfo")) {
        if (line.find(" - virtiofs ") == std::string::npos) continue;
        const std::vector<std::string> numbers = split(split(line, ' ').at(2), ':');
        devices.insert(format("{:02x}:{:02x}", std::stoul(numbers.at(0)), std::stoul(numbers.at(1))));
    }
    return devices;
}

// map_files spells a range without the zeros that maps pads it with.
std::string map_file(pid_t pid, const std::string& range) {
    const std::vector<std::string> ends = split(range, '-');
    return format("/proc/{}/map_files/{:x}-{:x}", pid, std::stoull(ends.at(0), nullptr, 16),
                  std::stoull(ends.at(1), nullptr, 16));
}

}  // namespace

void write_back_mappings(const std::vector<pid_t>& processes) {
    for (const pid_t pid : processes) {
        std::optional<std::set<std::string>> devices;
        for (const std::string& line : lines_of(pid, "maps")) {
            const std::vector<std::string> fields = split(line, ' ');
            const std::string &range = fields.at(0), &access = fields.at(1), &device = fields.at(3);
            if (!access.ends_with('s')) continue;
            if (!devices) devices = host_devices(pid);
            if (!devices->contains(device)) continue;
            const Fd file(::open(map_file(pid, range).c_str(), O_RDONLY | O_CLOEXEC));
            // A failure is the mapping's owner's to hear of, from msync.
            ::sync_file_range(
                file.get(), 0, 0,
                SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
            // FUSE has only sent the pages. Closing a file that has seen a flock waits until the host has
            // them, and unlike an fsync not for its disk. See firmware/patches/fuse-mapped-locks.patch.
            ::flock(file.get(), LOCK_UN);
        }
    }
}

}  // namespace runcell::guest
