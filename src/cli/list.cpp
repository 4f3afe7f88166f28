#include "base/log.h"
#include "cli/command.h"
#include "runtime/container.h"

namespace runcell::cli {
namespace {

constexpr Flag flags[] = {{"format", "f", "table|json", "the format of the list"},
                          {"quiet", "q", "", "show only ids"}};

std::vector<Json> describe_all(const Settings& settings) {
    std::vector<Json> containers;
    for (const std::string& id : runtime::StateFolder::list(settings.root)) {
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

std::string table_of(const std::vector<Json>& containers) {
    const std::vector<std::string> titles = {"ID", "PID", "STATUS", "BUNDLE", "CREATED", "OWNER"};
    std::vector<std::string> lines(containers.size() + 1);
    for (const std::string& title : titles) {
        std::vector<std::string> cells = {title};
        for (const Json& container : containers) cells.push_back(printable(container.find(title)->text()));
        std::size_t width = 9;
        for (const std::string& cell : cells) width = std::max(width, cell.size());
        for (std::size_t row = 0; row < cells.size(); ++row) {
            lines[row] +=
                title == titles.back() ? cells[row] + '\n' : format("{:<{}}", cells[row], width + 3);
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
