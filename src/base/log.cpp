#include "base/log.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"

namespace runcell::log {
namespace {

struct Sink {
    int file = -1;  // Open until the process ends.
    Format format = Format::text;
    bool debug = false;
    bool standard_error = true;
} sink;

std::string record(std::string_view level, const std::string& message) {
    const std::string time = format_time(wall_time());
    if (sink.format == Format::json) {
        return Json::object({{"level", level}, {"msg", message}, {"time", time}}).dump() + '\n';
    }
    return format("time=\"{}\" level={} msg={}\n", time, level, Json(message).dump());
}

void write(std::string_view level, std::string_view text) noexcept {
    const bool is_error = level == "error";
    const auto put = [](int fd, const std::string& line) {
        // There is nowhere to report a log that cannot be written.
        [[maybe_unused]] const ssize_t written = ::write(fd, line.data(), line.size());
    };
    const std::string message = printable(text);
    if (sink.file >= 0) put(sink.file, record(level, message));
    if (!sink.standard_error || (sink.file >= 0 && !is_error)) return;
    if (sink.file < 0 && sink.format == Format::json) return put(STDERR_FILENO, record(level, message));
    put(STDERR_FILENO,
        is_error ? format("runcell: {}\n", message) : format("runcell: {}: {}\n", level, message));
}

}  // namespace

void configure(const Settings& settings) {
    sink.format = settings.format;
    sink.debug = settings.debug;
    if (settings.path.empty()) return;
    sink.file = open_file(settings.path, O_WRONLY | O_APPEND | O_CREAT, 0644).release();
}

void leave_standard_error() {
    sink.standard_error = false;
}

void forget_file() {
    sink.file = -1;
}

int descriptor() {
    return sink.file;
}

bool takes_info() {
    return sink.debug || sink.file >= 0;
}

void error(std::string_view message) noexcept {
    write("error", message);
}

void warning(std::string_view message) noexcept {
    write("warning", message);
}

void info(std::string_view message) noexcept {
    if (takes_info()) write("info", message);
}

void debug(std::string_view message) noexcept {
    if (sink.debug) write("debug", message);
}

}  // namespace runcell::log
