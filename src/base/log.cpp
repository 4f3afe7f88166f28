// Header-only, as base/format.cpp has fmt. A confined thread may not ask for its id.
#define FMT_HEADER_ONLY
#define FMT_STATIC_THOUSANDS_SEPARATOR ','
#define SPDLOG_NO_THREAD_ID
#include "base/log.h"

#include <spdlog/details/null_mutex.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"

namespace runcell::log {
namespace {

namespace level = spdlog::level;

struct {
    int file = -1;  // Open until the process ends.
    Format format = Format::text;
    bool debug = false;
    bool standard_error = true;
} state;

// The lines that engines read from runc's log, or without a format those that a person reads.
class LineFormatter final : public spdlog::formatter {
public:
    explicit LineFormatter(std::optional<Format> style) : style_(style) {}

    void format(const spdlog::details::log_msg& entry, spdlog::memory_buf_t& line) override {
        const spdlog::string_view_t name = level::to_string_view(entry.level);
        line.append(line_for({name.data(), name.size()},
                             printable({entry.payload.data(), entry.payload.size()}),
                             entry.time.time_since_epoch()));
    }

    std::unique_ptr<formatter> clone() const override { return std::make_unique<LineFormatter>(style_); }

private:
    std::string line_for(std::string_view name, const std::string& message,
                         std::chrono::nanoseconds time) const {
        using runcell::format;
        if (!style_)
            return name == "error" ? format("runcell: {}\n", message)
                                   : format("runcell: {}: {}\n", name, message);
        if (style_ == Format::text)
            return format("time=\"{}\" level={} msg={}\n", format_time(time), name, Json(message).dump());
        return Json::object({{"level", name}, {"msg", message}, {"time", format_time(time)}}).dump() + '\n';
    }

    std::optional<Format> style_;
};

// Each line is one write, so threads and processes need no lock.
class DescriptorSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
public:
    DescriptorSink(int fd, std::optional<Format> style, level::level_enum least)
        : base_sink(std::make_unique<LineFormatter>(style)), fd_(fd) {
        set_level(least);
    }

private:
    void sink_it_(const spdlog::details::log_msg& entry) override {
        spdlog::memory_buf_t line;
        formatter_->format(entry, line);
        // There is nowhere to report a log that cannot be written.
        [[maybe_unused]] const ssize_t written = ::write(fd_, line.data(), line.size());
    }

    void flush_() override {}

    int fd_;
};

// Made for each line, since most processes write none and a child may have lost a descriptor since the last.
spdlog::logger make_logger() {
    spdlog::logger logger("");
    logger.set_level(level::debug);
    const auto add = [&](int fd, std::optional<Format> style, level::level_enum least) {
        logger.sinks().push_back(std::make_shared<DescriptorSink>(fd, style, least));
    };
    const bool has_file = state.file >= 0;
    if (has_file) add(state.file, state.format, level::debug);
    if (state.standard_error) {
        add(STDERR_FILENO,
            !has_file && state.format == Format::json ? std::optional(Format::json) : std::nullopt,
            has_file ? level::err : level::debug);
    }
    return logger;
}

void write(level::level_enum severity, std::string_view text) noexcept {
    make_logger().log(severity, spdlog::string_view_t(text.data(), text.size()));
}

}  // namespace

void configure(const Settings& settings) {
    state.format = settings.format;
    state.debug = settings.debug;
    if (settings.path.empty()) return;
    state.file = open_file(settings.path, O_WRONLY | O_APPEND | O_CREAT, 0644).release();
}

void leave_standard_error() {
    state.standard_error = false;
}

void forget_file() {
    state.file = -1;
}

int descriptor() {
    return state.file;
}

bool takes_info() {
    return state.debug || state.file >= 0;
}

void error(std::string_view message) noexcept {
    write(level::err, message);
}

void warning(std::string_view message) noexcept {
    write(level::warn, message);
}

void info(std::string_view message) noexcept {
    if (takes_info()) write(level::info, message);
}

void debug(std::string_view message) noexcept {
    if (state.debug) write(level::debug, message);
}

}  // namespace runcell::log
