#include "base/error.h"

#include <cctype>
#include <cstring>

namespace runcell {

std::string describe_errno(int code) {
    // Unlike strerror, this never opens a message catalogue.
    const char* known = ::strerrordesc_np(code);
    std::string text = known != nullptr ? known : format("error {}", code);
    text[0] = static_cast<char>(std::tolower(text[0]));
    return text;
}

SystemError::SystemError(int code, std::string_view action, std::string_view object)
    : std::runtime_error(
          format("{}{}{}: {}", action, object.empty() ? "" : " ", object, describe_errno(code))),
      code_(code) {}

}  // namespace runcell
