// A VM's budget changes with its limit, and both `update` and the monitor need the one in force.
#pragma once

#include "base/fd.h"
#include "executor/vm/plan/budget.h"

namespace runcell::executor::vm {

class BudgetFile {
public:
    BudgetFile(const Fd& state_folder, Accelerator accelerator, const VmSize& size);

    Budget read() const;  // From any thread.
    void write(const Budget& budget) const;
    const Fd& file() const { return file_; }

private:
    Budget whole_;
    Fd file_;  // None for a VM that cannot grow.
};

}  // namespace runcell::executor::vm
