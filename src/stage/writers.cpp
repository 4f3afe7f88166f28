#include "stage/writers.h"

#include <linux/magic.h>
#include <sys/fsuid.h>
#include <sys/statfs.h>

#include <csignal>

#include "base/error.h"
#include "base/file.h"

namespace runcell::stage {
namespace {

// These refuse a lease that their server has not granted, just as if the file had a writer.
bool leases_need_server(const Fd& file) {
    struct statfs system {};
    check(::fstatfs(file.get(), &system), "examine a file system");
    return system.f_type == NFS_SUPER_MAGIC || system.f_type == CIFS_SUPER_MAGIC ||
           system.f_type == SMB2_SUPER_MAGIC;
}

}  // namespace

// The kernel grants a read lease only on a file that has no writer. The lease ends with the descriptor.
Writers writers_of(const fs::Tree& tree, const std::string& path) {
    const std::optional<fs::Tree::Found> found = tree.find(path);
    if (!found || !S_ISREG(found->status.stx_mode)) return Writers::none;
    const Fd file(::open(path_through_proc(found->file).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    if (!file) return Writers::untold;
    // Whoever opens it meanwhile has us sent a signal, and the usual one would end this process.
    check(::fcntl(file.get(), F_SETSIG, SIGURG), "prepare a lease on", path);
    const int self = ::setfsuid(found->status.stx_uid);  // Its owner needs no CAP_LEASE.
    const int refusal = ::fcntl(file.get(), F_SETLEASE, F_RDLCK) < 0 ? errno : 0;
    ::setfsuid(self);
    if (refusal == 0) return Writers::none;
    return refusal == EAGAIN && !leases_need_server(file) ? Writers::some : Writers::untold;
}

}  // namespace runcell::stage
