// nftables rules in the kernel's own encoding. Going through `nft` or its library would cost a networked
// container more than all the rest of its start.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "net/netlink/netlink.h"

namespace runcell::net::nft {

// Expressions, to be joined with `+`. A rule goes on until a comparison fails.
using Steps = std::string;

// Each loads a value for the next step. A set's key is several, at successive 32-bit slots.
Steps meta(std::uint32_t key, std::uint32_t slot = 0);
Steps network_header(std::uint32_t offset, std::uint32_t size, std::uint32_t slot = 0);
Steps transport_header(std::uint32_t offset, std::uint32_t size, std::uint32_t slot = 0);
Steps connection(std::uint32_t key);  // An NFT_CT_ key.
Steps destination_type();             // An RTN_ value.
Steps socket_is_transparent();        // The rule ends if no socket would take the packet.
Steps ipv6_extension(std::uint8_t type, std::uint32_t offset, std::uint32_t size);

Steps equals(std::string_view value);
Steps differs(std::string_view value);
Steps masked(std::string_view mask);
Steps has_any_bit(std::string_view mask);
Steps is_in(const std::string& set);

Steps add_to(const std::string& set);
Steps remove_from(const std::string& set);
Steps set_mark(std::uint32_t mark);
Steps set_packet_type(std::uint8_t type);
Steps redirect_to_loaded_port();
Steps set_port(std::uint32_t offset, std::uint16_t port, std::uint32_t checksum_offset);
Steps forward_to(int interface);
Steps copy_to(int interface);
Steps send_to_queue(std::uint16_t queue);  // Dropped if nobody listens there.
Steps accept();
Steps go_to(const std::string& chain);

std::string byte(std::uint8_t value);
std::string big_endian(std::uint16_t value);

struct Hook {
    std::uint32_t number = 0;
    std::int32_t priority = 0;
    std::string device;
    std::string_view chain_type = "filter";
};

// A table to be added, all or nothing.
// Each `needs` names the kernel's feature, for the error if that is missing.
class Table {
public:
    enum class Lifetime {
        sockets,  // Nobody else can change it, and the kernel removes it when the socket that added it
                  // closes.
        namespaces,
    };

    Table(std::uint8_t family, std::string name, std::string_view needs,
          Lifetime lifetime = Lifetime::sockets);

    void add_chain(const std::string& name, const std::optional<Hook>& hook = {},
                   std::string_view needs = {});
    void add_rule(const std::string& chain, const Steps& steps, std::string_view needs = {});

    // Filled by rules, up to 65,535 keys. `key_type` serves only for `nft list`.
    void add_expiring_set(const std::string& name, std::uint32_t key_type, std::uint32_t key_size,
                          std::chrono::milliseconds lifetime);

    void commit(const netlink::Socket& owner) const;

private:
    void add(std::uint16_t type, std::uint16_t flags, const std::string& attributes, std::string_view what,
             std::string_view needs);

    std::uint8_t family_;
    std::string name_;
    std::vector<netlink::Request> requests_;
};

netlink::Socket open_socket();
void remove_table(const netlink::Socket& owner, std::uint8_t family, const std::string& name);

}  // namespace runcell::net::nft
