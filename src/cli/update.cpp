#include <algorithm>

#include "base/file.h"
#include "cli/command.h"
#include "cli/size.h"
#include "runtime/container.h"

namespace runcell::cli {
namespace {

constexpr Flag flags[] = {
    {"resources", "r", "FILE", "the new limits, as in linux.resources; - reads standard input"},
    {"blkio-weight", "", "N", "the block I/O weight, from 10 to 1000"},
    {"cpu-period", "", "MICROSECONDS", "the period that the quota is for"},
    {"cpu-quota", "", "MICROSECONDS", "the processor time allowed in a period; -1 for no limit"},
    {"cpu-burst", "", "MICROSECONDS", "the unused quota that may be saved up"},
    {"cpu-share", "", "N", "the processor weight"},
    {"cpu-idle", "", "0|1", "run only when the processor is otherwise idle"},
    {"cpu-rt-period", "", "MICROSECONDS", "the period of real-time scheduling"},
    {"cpu-rt-runtime", "", "MICROSECONDS", "the real-time processor time allowed in a period"},
    {"cpuset-cpus", "", "LIST", "the processors to use"},
    {"cpuset-mems", "", "LIST", "the memory nodes to use"},
    {"memory", "", "SIZE", "the memory limit, such as 512m; -1 for no limit"},
    {"memory-reservation", "", "SIZE", "the soft memory limit"},
    {"memory-swap", "", "SIZE", "the limit on memory and swap together"},
    {"pids-limit", "", "N", "the most processes and threads; -1 for no limit"},
};

enum class Form { number, size, text };

constexpr struct {
    const char *flag, *section, *key;
    Form form = Form::number;
} fields[] = {{"blkio-weight", "blockIO", "weight"},
              {"cpu-period", "cpu", "period"},
              {"cpu-quota", "cpu", "quota"},
              {"cpu-burst", "cpu", "burst"},
              {"cpu-share", "cpu", "shares"},
              {"cpu-idle", "cpu", "idle"},
              {"cpu-rt-period", "cpu", "realtimePeriod"},
              {"cpu-rt-runtime", "cpu", "realtimeRuntime"},
              {"cpuset-cpus", "cpu", "cpus", Form::text},
              {"cpuset-mems", "cpu", "mems", Form::text},
              {"memory", "memory", "limit", Form::size},
              {"memory-reservation", "memory", "reservation", Form::size},
              {"memory-swap", "memory", "swap", Form::size},
              {"pids-limit", "pids", "limit"}};

Json read_resources(const std::string& file) {
    if (file.empty()) return Json::object();
    if (file != "-") return Json::load(file);
    return within("standard input", [] { return Json::parse(read_to_end(STDIN_FILENO, Json::size_limit)); });
}

int update(const Invocation& call) {
    const Arguments& arguments = call.arguments;
    Json resources = read_resources(arguments.value("resources"));
    if (resources.type() != Json::Type::object) fail("--resources: expected an object");
    for (const auto& [flag, section, key, form] : fields) {
        const std::string text = arguments.value(flag);
        if (text.empty()) continue;
        Json& value = resources[section][key];
        if (form == Form::number) value = arguments.number<std::int64_t>(flag).value_or(0);
        if (form == Form::size) value = parse_size(flag, text);
        if (form == Form::text) value = text;
    }
    runtime::Container(call.settings, call.id()).update(resources);
    return 0;
}

}  // namespace

constexpr Command update_command{"update", "ID", "change a container's resource limits", update, flags};

}  // namespace runcell::cli
