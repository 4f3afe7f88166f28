#include "base/process_status.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace runcell {

std::optional<ProcessStatus> read_process_status(pid_t pid) {
    std::string text;
    try {
        text = read_file(format("/proc/{}/stat", pid));
    } catch (const SystemError& error) {
        if (error.code() == ENOENT || error.code() == ESRCH) return std::nullopt;
        throw;
    }
    // The process chooses its name, which may hold spaces and brackets. Fields are numbered as in proc(5).
    const std::vector<std::string> fields =
        split(trim(std::string_view(text).substr(text.rfind(')') + 1)), ' ');
    const auto field = [&](std::size_t number) {
        return parse_number<std::uint64_t>(fields.at(number - 3)).value_or(0);
    };
    constexpr std::uint64_t kernel_thread_flag = 0x200000;  // PF_KTHREAD
    return ProcessStatus{.state = fields.at(0).at(0),
                         .parent = static_cast<pid_t>(field(4)),
                         .terminal = static_cast<std::uint32_t>(field(7)),
                         .is_kernel_thread = (field(9) & kernel_thread_flag) != 0,
                         .cpu_ticks = field(14) + field(15),
                         .start_ticks = field(22),
                         .wait_status = static_cast<int>(field(52))};
}

}  // namespace runcell
