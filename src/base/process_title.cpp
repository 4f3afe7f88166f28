#include "base/process_title.h"

#include <algorithm>
#include <cstring>

namespace runcell {
namespace {

std::span<char> room;  // The kernel lays the arguments out back to back.

}  // namespace

void note_own_arguments(std::span<char* const> arguments) {
    room = {arguments.front(), arguments.back() + std::strlen(arguments.back())};
}

void set_process_title(std::string_view title) {
    std::ranges::fill(room, '\0');
    title.copy(room.data(), room.size());
}

}  // namespace runcell
