// What the guest's init knows of templates.
#pragma once

namespace runcell::protocol {

inline constexpr const char* template_variable =
    "TEMPLATE";  // Set if the machine is to be saved once it is ready.
inline constexpr const char* rehearsal_program = "/rehearsal";  // Run by this name, init exits at once.

}  // namespace runcell::protocol
