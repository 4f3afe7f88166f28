// The flags that checkpoint and restore share. Most are runc's way of passing options to CRIU.
#pragma once

#include "cli/command.h"

namespace runcell::cli {

inline constexpr Flag image_path_flag{"image-path", "", "DIR",
                                      "the checkpoint's folder (default: ./checkpoint)"};
inline constexpr Flag work_path_flag{"work-path", "", "DIR", "for work files, of which runcell has none"};
inline constexpr Flag tcp_established_flag{"tcp-established", "", "",
                                           "keep TCP connections, which is always done"};
inline constexpr Flag ext_unix_sk_flag{"ext-unix-sk", "", "",
                                       "allow bound Unix sockets, which is always done"};
inline constexpr Flag shell_job_flag{"shell-job", "", "", "allow a terminal, which is always done"};
inline constexpr Flag file_locks_flag{"file-locks", "", "", "keep file locks, which is always done"};
inline constexpr Flag manage_cgroups_flag{"manage-cgroups-mode", "", "MODE",
                                          "soft or ignore: a clone's cgroup is its config's"};
inline constexpr Flag empty_ns_flag{"empty-ns", "", "NAMESPACE", "network, which is always taken afresh"};
inline constexpr Flag auto_dedup_flag{"auto-dedup", "", "", "refused: there are no incremental checkpoints"};

// Refuses what cannot be honoured, and returns the checkpoint's folder.
std::string read_criu_flags(const Arguments& arguments);

}  // namespace runcell::cli
