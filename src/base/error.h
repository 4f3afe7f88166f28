// Errors read as a sentence: throw where it fails, add the goal on the way up, print once.
#pragma once

#include <cerrno>
#include <concepts>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/format.h"

namespace runcell {

// "open /x: no such file or directory". The cause is in lower case because engines match it so.
class SystemError : public std::runtime_error {
public:
    SystemError(int code, std::string_view action, std::string_view object = {});
    int code() const { return code_; }

private:
    int code_;
};

std::string describe_errno(int code);

template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
    throw std::runtime_error(format_arguments(pattern, fmt::make_format_args(arguments...)));
}

// Pass values that already exist, so that nothing disturbs errno.
template <std::signed_integral T>
T check(T result, std::string_view action, std::string_view object = {}) {
    if (result < 0) throw SystemError(errno, action, object);
    return result;
}

auto within(std::string_view goal, const std::invocable auto& step) try {
    return step();
} catch (const std::exception& cause) {
    fail("{}: {}", goal, cause.what());
}

// Repeats a system call that a signal interrupted.
auto uninterrupted(std::invocable auto call) {
    for (;;) {
        const auto result = call();
        if (result >= 0 || errno != EINTR) return result;
    }
}

}  // namespace runcell
