// A guest's frames pass between a tap and an interface, below the namespace's IP layer. So tc, XDP, and
// nftables' hooks on a device or a bridge see them. Its other hooks, legacy iptables and IPsec do not.
#pragma once

#include <optional>

#include "net/netlink/netlink.h"
#include "net/wiring/legacy_tables.h"

namespace runcell::net {

// Reads the rules of the network namespace in which it was made, with CAP_NET_ADMIN. It does not ask a part
// of the kernel that is not loaded, which would load it, and which can hold no rules.
class Firewall {
public:
    Firewall();

    struct Findings {
        bool has_rules = false;  // That frames would skip.
        bool has_ipsec = false;

        bool operator==(const Findings&) const = default;
    };

    // `uses_nftables` says that the caller is about to load that in any case.
    Findings look(bool uses_nftables);

    // Readable when nftables has changed; null until that has been asked. The rest must be polled.
    const Fd* changes() const { return nftables_events_ ? &nftables_events_->fd() : nullptr; }

private:
    void open_what_is_loaded(bool uses_nftables);

    Fd netlink_sockets_;
    bool nftables_unloaded_;
    LegacyTables legacy_;
    std::optional<netlink::Socket> nftables_, nftables_events_, ipsec_;
};

}  // namespace runcell::net
