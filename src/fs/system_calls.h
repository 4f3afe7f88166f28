// The system calls that serving files takes, for whoever confines the server's threads.
#pragma once

#include <sys/syscall.h>

namespace runcell::fs {

// What the C library's functions of these names call. Later processors have only the general forms.
#ifdef SYS_poll
inline constexpr long poll_call = SYS_poll, epoll_wait_call = SYS_epoll_wait;
#else
inline constexpr long poll_call = SYS_ppoll, epoll_wait_call = SYS_epoll_pwait;
#endif

inline constexpr long system_calls[] = {SYS_capget,
                                        SYS_capset,
                                        SYS_copy_file_range,
                                        SYS_fallocate,
                                        SYS_fchmodat,
                                        SYS_fchownat,
                                        SYS_fcntl,
                                        SYS_fdatasync,
                                        SYS_flock,
                                        SYS_fstatfs,
                                        SYS_fsync,
                                        SYS_ftruncate,
                                        SYS_getdents64,
                                        SYS_getxattr,
                                        SYS_linkat,
                                        SYS_listxattr,
                                        SYS_lseek,
                                        SYS_mkdirat,
                                        SYS_mknodat,
                                        SYS_openat,
                                        SYS_preadv,
                                        SYS_pwritev2,
                                        SYS_readlinkat,
                                        SYS_removexattr,
                                        SYS_renameat,
                                        SYS_renameat2,
                                        SYS_setfsgid,
                                        SYS_setfsuid,
                                        SYS_setxattr,
                                        SYS_statx,
                                        SYS_symlinkat,
                                        SYS_syncfs,
                                        SYS_unlinkat,
                                        SYS_utimensat,
                                        SYS_fchmod,
                                        SYS_openat2,
                                        SYS_sendfile,
                                        SYS_fanotify_mark,
                                        SYS_name_to_handle_at,
                                        SYS_inotify_init1,
                                        SYS_inotify_add_watch,
                                        SYS_inotify_rm_watch,
                                        SYS_getegid,
                                        SYS_setgroups,
                                        SYS_epoll_create1,
                                        SYS_epoll_ctl,
                                        epoll_wait_call,
                                        SYS_accept4,
                                        SYS_getpid,
                                        SYS_getsockopt,
                                        SYS_readv,
                                        SYS_recvmsg,
                                        SYS_sendmsg,
                                        SYS_shutdown};

}  // namespace runcell::fs
