#include "executor/ps.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/process.h"
#include "base/text.h"

namespace runcell::executor {

std::string ps_lines_of(const std::vector<pid_t>& pids, std::vector<std::string> options) {
    const std::optional<std::string> ps = find_program("ps");
    if (!ps) fail("ps is not installed: install procps, or use --format json");
    if (options.empty()) options = {"-ef"};
    options.insert(options.begin(), "ps");
    const std::vector<std::string> lines = split(output_of(*ps, options, current_environment()), '\n');

    const std::vector<std::string> titles = split(lines.empty() ? "" : lines.front(), ' ');
    const std::size_t column = std::ranges::find(titles, "PID") - titles.begin();
    if (column == titles.size()) fail("the output of ps has no PID column");
    const std::set<pid_t> wanted(pids.begin(), pids.end());
    std::string table;
    for (const std::string& line : lines) {
        const std::vector<std::string> cells = split(line, ' ');
        const auto pid = parse_number<pid_t>(column < cells.size() ? cells[column] : "");
        if (table.empty() || (pid && wanted.contains(*pid))) table += printable(line) + '\n';
    }
    return table;
}

}  // namespace runcell::executor
