#include "executor/vm/budget_file.h"

#include "base/archive.h"
#include "base/file.h"
#include "base/positioned_io.h"

namespace runcell::executor::vm {

BudgetFile::BudgetFile(const Fd& state_folder, Accelerator accelerator, const VmSize& size)
    : whole_{accelerator, size, size.memory_mib},
      file_(size.grows ? open_file("budget", O_RDWR | O_CREAT, 0600, state_folder.get()) : Fd()) {}

Budget BudgetFile::read() const {
    Budget budget = whole_;
    if (file_) budget.memory_mib = decode<std::uint64_t>(read_again(file_));
    return budget;
}

void BudgetFile::write(const Budget& budget) const {
    if (file_) write_at(file_, 0, std::span(&budget.memory_mib, 1));
}

}  // namespace runcell::executor::vm
