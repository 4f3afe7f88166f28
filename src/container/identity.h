// Who a process is, and what it may do. Sets of capabilities have bit n for capability n.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "base/fd.h"
#include "oci/process.h"

namespace runcell::container {

constexpr std::uint64_t capability_set(std::initializer_list<int> capabilities) {
    std::uint64_t set = 0;
    for (const int capability : capabilities) set |= std::uint64_t{1} << capability;
    return set;
}

// `until_exec` stays effective and permitted besides. exec works both sets out afresh, and it is lost.
void assume_identity(const oci::User& user, const oci::Capabilities& capabilities, std::uint64_t until_exec);

// Gives up, for good, all but those of `kept` that the process has.
void keep_capabilities(std::uint64_t kept);

// Makes these the effective ones, as far as the process has them.
void use_capabilities(std::uint64_t used);

void forbid_new_privileges();
void join_new_keyring(const std::string& container_id);

// Asks for the AppArmor profile that the next exec takes on.
void label_next_exec(const oci::Process& process, const Fd& proc);

// Confines this very process, which will not exec.
void enter_apparmor_profile(const std::string& profile, const Fd& proc);

}  // namespace runcell::container
