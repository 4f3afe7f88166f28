#include "net/policy/site_check.h"

#include <netinet/tcp.h>

#include <algorithm>
#include <utility>

namespace runcell::net {
namespace {

constexpr std::size_t connection_limit = 1 << 14, window_limit = 4 << 20, memory_limit = 32 << 20;

}  // namespace

// Those that have been idle for two generations are forgotten, and can send no more.
SiteCheck::Connection* SiteCheck::find(const Ends& ends) {
    if (auto earlier = earlier_connections_.extract(ends)) connections_.insert(std::move(earlier));
    const auto found = connections_.find(ends);
    return found != connections_.end() ? &found->second : nullptr;
}

void SiteCheck::bound_memory(std::size_t added) {
    added_ += added;
    if (added_ < memory_limit) return;
    added_ = 0;
    std::size_t held = 0;
    const auto is_too_much = [&](const auto& entry) {
        const Connection& connection = entry.second;
        const std::size_t its =
            connection.on_the_way.size() + (connection.reader ? connection.reader->bytes_held() : 0);
        return its > 0 && (held += its) > memory_limit;
    };
    for (auto* generation : {&connections_, &earlier_connections_}) std::erase_if(*generation, is_too_much);
}

void SiteCheck::sees_acceptance(const Packet& segment) {
    const Ends ends{segment.destination, segment.destination_port, segment.source, segment.source_port};
    const std::uint32_t first = segment.acknowledged();
    if (const Connection* known = find(ends); known != nullptr && known->first == first) return;
    if (connections_.size() >= connection_limit) earlier_connections_ = std::exchange(connections_, {});
    connections_[ends] = {first, first, {}, std::make_unique<SiteReader>(segment.source_port)};
}

void SiteCheck::sees_coming_in(const Packet& segment) {
    Connection* connection =
        find({segment.destination, segment.destination_port, segment.source, segment.source_port});
    if (connection == nullptr || !segment.has_flag(TH_ACK)) return;
    const auto ahead = static_cast<std::int32_t>(segment.acknowledged() - connection->received);
    if (ahead <= 0) return;
    const std::size_t count = std::min<std::size_t>(ahead, connection->on_the_way.size());
    connection->on_the_way.erase(0, count);
    if (connection->on_the_way.empty()) connection->on_the_way.shrink_to_fit();
    connection->received += static_cast<std::uint32_t>(count);
}

SiteCheck::Verdict SiteCheck::sees_going_out(const Packet& segment, const Judge& allows) {
    const std::optional<std::string_view> whole = segment.payload();
    if (!whole) return Verdict::drop;
    std::string_view bytes = *whole;
    if (bytes.empty() && !segment.has_flag(TH_URG)) return Verdict::pass;
    if (segment.has_flag(TH_SYN)) return Verdict::drop;  // It is sent again without the data.
    bound_memory(bytes.size());
    const Ends ends{segment.source, segment.source_port, segment.destination, segment.destination_port};
    Connection* connection = find(ends);
    if (connection == nullptr) return Verdict::refuse;
    std::string& on_the_way = connection->on_the_way;
    if (!connection->reader && on_the_way.empty()) return Verdict::pass;
    if (segment.has_flag(TH_URG)) return Verdict::drop;  // The server would leave a byte out.

    const std::int64_t offset = static_cast<std::int32_t>(segment.sequence() - connection->received);
    if (offset > std::ssize(on_the_way)) return connection->reader ? Verdict::drop : Verdict::pass;
    bytes.remove_prefix(std::clamp<std::int64_t>(-offset, 0, std::ssize(bytes)));
    const std::string_view seen =
        std::string_view(on_the_way).substr(std::max<std::int64_t>(offset, 0), bytes.size());
    if (!bytes.starts_with(seen)) return Verdict::drop;
    bytes.remove_prefix(seen.size());
    if (!connection->reader || bytes.empty()) return Verdict::pass;
    if (on_the_way.size() > window_limit) return Verdict::drop;

    std::vector<std::string> sites;
    try {
        sites = connection->reader->read(bytes);
    } catch (const std::runtime_error&) {
        sites = {""};
    }
    if (!std::ranges::all_of(sites, allows)) {
        connections_.erase(ends);
        return Verdict::refuse;
    }
    on_the_way += bytes;
    if (connection->reader->is_done()) connection->reader.reset();
    return Verdict::pass;
}

}  // namespace runcell::net
