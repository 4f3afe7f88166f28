// A bundle's config, through the parser and all that is worked out from it without touching the host.
#include "container/guest_spec.h"
#include "executor/vm/plan/budget.h"
#include "executor/vm/plan/host_side.h"
#include "oci/spec.h"
#include "settings/settings.h"
#include "test/fuzz/fuzzer.h"

namespace runcell::fuzz {

void run(Input& input) {
    using namespace executor::vm;
    Json document;
    if (!accepts([&] { document = Json::parse(input.ConsumeRemainingBytesAsString()); })) return;
    const std::string stored = document.dump();
    require(Json::parse(stored).dump() == stored, "a stored config reads back the same");

    accepts([&] {
        Settings settings;
        apply_settings(settings, Field(document));
    });
    accepts([&] {
        const oci::Spec spec = oci::parse_spec(document, "/bundle");
        for (const oci::Mount& mount : spec.mounts) {
            require(mount.destination.starts_with('/') &&
                        (mount.destination + '/').find("/../") == std::string::npos,
                    "a mount's destination is absolute and clean");
        }
        container::guest_spec(spec, "/root");
        host_side_spec(spec);
        const VmSettings bounds;
        const HostSize host{8ULL << 30, 4};
        for (const auto size_of : {size_for, fixed_size_for}) {
            const VmSize size = size_of(spec, bounds, host);
            require(
                size.memory_mib <= bounds.max_memory_mib && size.cpus >= 1 && size.cpus <= bounds.max_cpus,
                "a VM's size is within bounds");
            const protocol::MachineOffer offer = offer_for(spec, bounds, size, host);
            require(offer.most_cpus <= size.cpus && offer.most_memory <= size.ram_bytes(),
                    "a VM has what it offers");
            host_resources(spec.resources,
                           budget_for(Accelerator::kvm, size, memory_limit(spec.resources), 0));
            check_fits(spec.resources, size, std::nullopt);
        }
    });
}

}  // namespace runcell::fuzz
