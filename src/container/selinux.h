// SELinux labels, for processes and for the file systems that a container mounts.
#pragma once

#include <string>

#include "base/fd.h"
#include "oci/mount.h"

namespace runcell::container::selinux {

bool is_enabled();

// A monitor may use no socket or file of /proc that has other categories than its own, and those get their
// maker's. So this process, which has one thread, gives up all but the low end of its range.
void drop_categories();

// Each does nothing if the label is empty. `proc` is a /proc that has this thread.
void label_next_exec(const std::string& label, const Fd& proc);  // And the keyrings that are made until then.
void enter_label(const std::string& label, const Fd& proc);      // For a process with one thread.
void label_file(const Fd& file, const std::string& label);
void label_mounts(std::vector<oci::Mount>& mounts, const std::string& label);

}  // namespace runcell::container::selinux
