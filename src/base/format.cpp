#define FMT_HEADER_ONLY
#define FMT_STATIC_THOUSANDS_SEPARATOR ','  // Or it links, and each start sets up, all of std::locale.
#include "base/format.h"

#include <fmt/format.h>

namespace runcell {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
    return fmt::vformat(pattern, arguments);
}

}  // namespace runcell
