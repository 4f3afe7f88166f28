// The guest as a whole, apart from any container.
#pragma once

#include <string>

#include "protocol/guest.h"

namespace runcell::guest {

// Everything that can be done before the host has said a word.
void prepare_system();

// Linux sizes some limits for the little memory that it boots with. This gives them what a large host has, in
// the present network namespace.
void undo_sizing_at_boot();

void prepare_for_cloning() noexcept;  // See firmware/patches/template-memory.patch.

// A machine may have been resumed from a copy that others share, so this comes before any workload.
void refresh(const protocol::Seed& seed, std::int64_t wall_time_ns);

// Slews a small error, and steps over a large one.
void correct_clock(std::int64_t wall_time_ns);

// Where the export of this name is found. Mounts the file system on first use.
std::string export_path(const std::string& name);

// Makes all that the host has done to its files so far show at once.
void expire_cached_files() noexcept;

// The kernel keeps the handles of files that were closed lately, and a checkpoint would take those for open.
void release_closed_files() noexcept;

void report_to_console(std::string_view message) noexcept;

}  // namespace runcell::guest
