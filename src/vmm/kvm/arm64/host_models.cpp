#include "vmm/kvm/arm64/host_models.h"

#include <set>

#include "base/file.h"
#include "base/text.h"

namespace runcell::vmm::kvm::arm64 {

std::string name_host_models(const std::string& cpus_folder) {
    const Fd cpus = open_if_exists(cpus_folder, O_RDONLY | O_DIRECTORY);
    if (!cpus) return {};
    std::set<std::string> models;
    for (const std::string& name : list_folder(cpus)) {
        if (!name.starts_with("cpu")) continue;
        // One that is offline has no such file.
        if (const auto model = read_if_exists(name + "/regs/identification/midr_el1", cpus.get()))
            models.emplace(trim(*model));
    }
    return models.size() > 1 ? " host_models=" + join({models.begin(), models.end()}, ",") : "";
}

}  // namespace runcell::vmm::kvm::arm64
