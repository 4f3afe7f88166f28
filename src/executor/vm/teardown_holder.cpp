#include "executor/vm/teardown_holder.h"

#include "base/background.h"

namespace runcell::executor::vm {

Process spawn_teardown_holder(const Process& monitor, const Fd& inbox) {
    return spawn({}, Channel(), [&] {
        go_into_background("runcell-holder", {monitor.pidfd().get(), inbox.get()});
        monitor.wait_for_exit();
        return 0;
    });
}

}  // namespace runcell::executor::vm
