#include "net/policy/destination_log.h"

#include <unistd.h>

#include "base/format.h"
#include "base/text.h"

namespace runcell::net {

void DestinationLog::note(std::string_view kind, std::string_view destination) {
    constexpr std::size_t longest = 512;
    if (noted_.size() == limit) return;
    const std::string line = format("{} {}\n", kind, printable(destination.substr(0, longest)));
    if (!noted_.insert(line).second) return;
    // The verdict stands even if this fails.
    [[maybe_unused]] const ssize_t written = ::write(file_.get(), line.data(), line.size());
}

}  // namespace runcell::net
