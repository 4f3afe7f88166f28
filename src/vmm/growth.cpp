#include "vmm/growth.h"

#include "base/error.h"
#include "base/extent.h"
#include "base/file.h"
#include "vmm/kvm/arch.h"

namespace runcell::vmm {
namespace {

constexpr std::uint64_t section_size = 128 * mebibyte;  // The guest adds memory in these.

// The file lists the choices, with the one in force in brackets.
std::string hosts_huge_page_policy() {
    const std::string choices =
        read_if_exists("/sys/kernel/mm/transparent_hugepage/enabled").value_or("[never]");
    const std::size_t start = choices.find('[') + 1;
    return choices.substr(start, choices.find(']') - start);
}

}  // namespace

std::uint64_t boot_memory(unsigned cpus) {
    return round_up(63 * mebibyte + cpus * mebibyte / 2, 2 * mebibyte);
}

std::uint64_t memory_to_provide(std::uint64_t usable, unsigned cpus) {
    return round_up(boot_memory(cpus), section_size) + round_up(usable + usable / 63 + 1, section_size);
}

std::string growth_arguments() {
    return std::string(kvm::arch::growth_arguments) +
           " maxcpus=1"
           // Linux would size these tables for the memory that it boots with.
           " dhash_entries=262144 ihash_entries=131072 mhash_entries=4096 mphash_entries=4096"
           " thash_entries=16384 uhash_entries=1024 nf_conntrack.hashsize=32768"
           " transparent_hugepage=" +
           hosts_huge_page_policy();
}

}  // namespace runcell::vmm
