// The flags that create, run and exec share.
#pragma once

#include "cli/command.h"
#include "runtime/create.h"

namespace runcell::cli {

inline constexpr Flag bundle_flag{"bundle", "b", "DIR",
                                  "the folder with config.json (default: the current one)"};
inline constexpr Flag console_socket_flag{"console-socket", "", "SOCKET",
                                          "send the terminal's master to this Unix socket"};
inline constexpr Flag detach_flag{"detach", "d", "", "return as soon as the process runs"};
inline constexpr Flag pid_file_flag{"pid-file", "", "FILE",
                                    "write the process's pid on the host to this file"};
inline constexpr Flag pidfd_socket_flag{"pidfd-socket", "", "SOCKET",
                                        "send a pidfd of the process to this Unix socket"};
inline constexpr Flag no_subreaper_flag{"no-subreaper", "", "",
                                        "do not adopt orphaned processes, which runcell never does"};
inline constexpr Flag no_pivot_flag{"no-pivot", "", "",
                                    "do without pivot_root, on a host that runs from a ramdisk"};
inline constexpr Flag no_new_keyring_flag{"no-new-keyring", "", "",
                                          "make no session keyring for the container"};
inline constexpr Flag timeout_flag{"timeout", "", "DURATION",
                                   "end the container, with status 124, after this long: 90, 1m30s"};
inline constexpr Flag preserve_fds_flag{"preserve-fds", "", "N", "pass N further descriptors, from 3 up"};

runtime::Handover read_handover(const Arguments& arguments, bool detach);

// For the host executor this first runs the program again, from a sealed copy.
runtime::CreateOptions prepare_to_create(const Invocation& call, bool detach);

}  // namespace runcell::cli
