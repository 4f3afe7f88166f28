// landlocked FILE: gives up the right to make files, as a sandbox would, and says whether it can make this
// one.
#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>

int main(int /*count*/, char** arguments) {
    const landlock_ruleset_attr handled{LANDLOCK_ACCESS_FS_MAKE_REG};
    const long rules = ::syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (rules < 0 || ::syscall(SYS_landlock_restrict_self, rules, 0) < 0) {
        std::perror("landlock");
        return 1;
    }
    std::puts(::open(arguments[1], O_WRONLY | O_CREAT | O_CLOEXEC, 0644) < 0 ? "confined" : "free");
}
