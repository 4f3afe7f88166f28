#include "executor/vm/teardown_holder.h"

#include <sched.h>

#include "base/background.h"

namespace runcell::executor::vm {

Process spawn_teardown_holder(const Process& monitor, const Fd& inbox) {
    return spawn({}, Channel(), [&] {
        go_into_background("runcell-holder", {monitor.pidfd().get(), inbox.get()});
        const sched_param none{};
        ::sched_setscheduler(0, SCHED_BATCH,
                             &none);  // Waking, it should not push aside the command that is ending.
        monitor.wait_for_exit();
        return 0;
    });
}

}  // namespace runcell::executor::vm
