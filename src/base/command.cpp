#include "base/command.h"

#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

namespace runcell {

// Its streams are files, so neither side can block the other.
RunningCommand::RunningCommand(const CommandPlan& plan)
    : name_(plan.words.at(0)), output_(make_memory_file()), errors_(make_memory_file()) {
    const std::optional<std::string> program = find_program(name_);
    if (!program) fail("{0} is not on the PATH: install {0}", name_);
    const Fd input = make_memory_file(plan.input);
    child_ = spawn({}, [&](Channel&) -> int {
        check(::dup2(input.get(), STDIN_FILENO), "redirect");
        check(::dup2(plan.is_shown ? STDERR_FILENO : output_.get(), STDOUT_FILENO), "redirect");
        if (!plan.is_shown) check(::dup2(errors_.get(), STDERR_FILENO), "redirect");
        check(::close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC), "close descriptors");
        if (!plan.folder.empty()) check(::chdir(plan.folder.c_str()), "enter", plan.folder);
        execute(*program, plan.words, plan.environment);
    });
}

std::string RunningCommand::finish(int highest_status) {
    const int status = child_.process.reap();
    child_.channel.receive_unless_closed<Done>();  // Throws if it could not be run.
    for (const Fd* stream : {&output_, &errors_}) check(::lseek(stream->get(), 0, SEEK_SET), "rewind a file");
    if (status <= highest_status) return read_to_end(output_.get(), std::size_t{1} << 30);
    const std::string said(trim(read_to_end(errors_.get())));
    fail("{} ended with exit status {}{}{}", name_, status, said.empty() ? "" : ": ", said);
}

}  // namespace runcell
