#include "executor/exit_status.h"

#include <sys/file.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace runcell::executor {
namespace {

constexpr const char* name = "exit";

void write_line(const Fd& file, std::string_view line) {
    const std::string padded = format("{:<15}\n", line);
    check(::pwrite(file.get(), padded.data(), padded.size(), 0), "record the exit status");
}

}  // namespace

Fd create_exit_file(const Fd& state_folder) {
    Fd file = open_file(name, O_WRONLY | O_CREAT | O_EXCL, 0600, state_folder.get());
    lock_file(file, LOCK_EX, "the exit file");
    write_line(file, "");  // Claims the space now, in case the disk is full by the end.
    return file;
}

void write_exit_status(const Fd& exit_file, const ExitStatus& record) {
    write_line(exit_file, format("{}{}", record.status, record.lost ? " lost" : ""));
    ::flock(exit_file.get(), LOCK_UN);
}

Fd open_exit_file(const Fd& state_folder) {
    return open_file(name, O_RDONLY, 0, state_folder.get());
}

std::optional<ExitStatus> await_exit_status(const Fd& exit_file) {
    lock_file(exit_file, LOCK_SH, "the exit file");
    const std::vector<std::string> words = split(trim(read_to_end(exit_file.get(), 64)), ' ');
    const auto status = parse_number<std::uint8_t>(words.empty() ? "" : words.front());
    if (!status) return std::nullopt;
    return ExitStatus{*status, words.back() == "lost"};
}

}  // namespace runcell::executor
