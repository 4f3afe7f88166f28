#include "base/log.h"
#include "cli/command.h"
#include "runtime/container.h"
#include "runtime/vm_holder.h"

namespace runcell::cli {
namespace {

constexpr Flag flags[] = {{"format", "f", "table|json", "the format of the list"},
                          {"quiet", "q", "", "show only ids"}};

std::vector<Json> describe_all(const Settings& settings) {
    std::vector<Json> containers;
    for (const std::string& id : runtime::StateFolder::list(settings.root)) {
        if (runtime::is_vm_holder(id)) continue;
        try {
            containers.push_back(runtime::Container(settings, id).describe());
        } catch (const runtime::NoSuchContainer&) {
            // It was deleted meanwhile.
        } catch (const std::exception& error) {
            log::warning(format("container {}: {}", id, error.what()));
        }
    }
    return containers;
}

std::vector<std::string> cells_of(const Json& container) {
    std::vector<std::string> cells;
    for (const char* key : {"id", "pid", "status", "bundle", "created", "owner"})
        cells.push_back(printable(container.find(key)->text()));
    const Json& executor = *container.find("executor");
    for (const char* key : {"name", "accelerator", "cpus", "memoryMiB"}) {
        const Json* value = executor.find(key);
        cells.push_back(value != nullptr ? printable(value->text()) : "-");
    }
    return cells;
}

std::string table_of(const std::vector<Json>& containers) {
    std::vector<std::vector<std::string>> rows = {
        split("ID PID STATUS BUNDLE CREATED OWNER EXECUTOR ACCEL CPUS MIB", ' ')};
    std::ranges::transform(containers, std::back_inserter(rows), cells_of);
    std::vector<std::string> lines(rows.size());
    for (std::size_t column = 0; column < rows.front().size(); ++column) {
        std::size_t width = 9;
        for (const auto& cells : rows) width = std::max(width, cells[column].size());
        for (std::size_t row = 0; row < rows.size(); ++row) {
            const std::string& cell = rows[row][column];
            lines[row] += column + 1 == rows[row].size() ? cell + '\n' : format("{:<{}}", cell, width + 3);
        }
    }
    return join(lines, "");
}

int list(const Invocation& call) {
    const bool json = call.arguments.choice("format", {"table", "json"}) == "json";
    const std::vector<Json> containers = describe_all(call.settings);
    if (call.arguments.on("quiet")) {
        for (const Json& container : containers) print(container.find("id")->text() + '\n');
    } else if (json) {
        print((containers.empty() ? Json() : Json(containers)).dump() + '\n');  // As runc's null.
    } else {
        print(table_of(containers));
    }
    return 0;
}

}  // namespace

constexpr Command list_command{"list", "", "list the containers under --root", list, flags, 0, 0};

}  // namespace runcell::cli
