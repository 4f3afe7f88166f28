// HTTP/1 and WebSockets. Each message is written anew, so the server reads just what was checked.
#include "base/error.h"
#include "base/overloaded.h"
#include "base/text.h"
#include "proxy/exchange.h"

namespace runcell::proxy {
namespace {

namespace http = net::http;

std::string written(const http::Headers& headers) {
    std::string text;
    for (const auto& [name, value] : headers) text += format("{}: {}\r\n", name, value);
    return text + "\r\n";
}

std::string framed(const std::string& bytes, bool is_chunked) {
    return is_chunked && !bytes.empty() ? format("{:x}\r\n{}\r\n", bytes.size(), bytes) : bytes;
}

class Http1Exchange final : public Exchange {
public:
    explicit Http1Exchange(const Site& site) : site_(site), masker_(site.masked) {}

    void receive(Side from, std::string_view bytes) override {
        if (web_socket_) {
            output[other_than(from)] += from == client ? std::string(bytes) : web_socket_->pass(bytes);
            return;
        }
        (from == client ? requests_ : replies_).add(bytes);
        try {
            pass_replies();
            if (!web_socket_) pass_requests();
        } catch (const Refusal& refusal) {
            answer(refusal, from);
            throw;
        } catch (const std::runtime_error& error) {
            answer({from == client ? Refusal::bad_request : Refusal::bad_gateway, error.what()}, from);
            throw;
        }
    }

    // Only a reply with no length ends with its connection. Any other was cut short.
    void receive_end_of_server() override {
        if (ends_with_connection_) output[client] += masker_.take_all();
    }

private:
    struct Asked {
        bool is_head = false, is_upgrade = false;
    };

    void answer(const Refusal& refusal, Side at_fault) {
        if (!is_replying_ && (at_fault == server || asked_.empty()))
            output[client] += as_http1_reply(refusal);
    }

    // After an upgrade has been asked for, only the reply tells what the client's next bytes are.
    void pass_requests() {
        const Overloaded pass{
            [&](http::Head& head) { pass_request(head); },
            [&](const http::BodyPiece& piece) { output[server] += framed(piece.bytes, is_chunked_[client]); },
            [&](const http::End& end) {
                if (is_chunked_[client]) output[server] += "0\r\n" + written(end.trailers);
            }};
        while (!requests_.is_between_messages() || asked_.empty() || !asked_.back().is_upgrade) {
            std::optional<http::Reader::Part> part = requests_.next();
            if (!part) return;
            std::visit(pass, *part);
        }
        if (requests_.unread().size() > backlog_limit) fail("too much was sent before an upgrade");
    }

    void pass_request(http::Head& head) {
        constexpr std::size_t most_unanswered = 1024;
        if (asked_.size() == most_unanswered) fail("too many requests await their replies");
        if (head.method == "CONNECT" || (!head.target.starts_with('/') && head.target != "*"))
            throw Refusal(Refusal::misdirected, format("this connection is for {} alone", site_.place.host));
        site_.prepare_request(head.headers);
        const std::vector<std::string> upgrades = http::values_of(head.headers, "upgrade");
        const bool is_upgrade = upgrades.size() == 1 && equal_ignoring_case(upgrades.front(), "websocket");
        if (!is_upgrade) http::remove(head.headers, "upgrade");
        asked_.push_back({head.method == "HEAD", is_upgrade});
        is_chunked_[client] = head.is_chunked;
        output[server] += format("{} {} HTTP/1.{}\r\n", head.method, head.target, head.minor_version) +
                          written(head.headers);
    }

    void pass_replies() {
        const Overloaded pass{[&](http::Head& head) { pass_reply(head); },
                              [&](const http::BodyPiece& piece) {
                                  masker_.add(piece.bytes);
                                  output[client] += framed(masker_.take(), is_chunked_[server]);
                              },
                              [&](http::End& end) { end_reply(end); }};
        while (!web_socket_) {
            replies_.expect_body(asked_.empty() || !asked_.front().is_head);
            std::optional<http::Reader::Part> part = replies_.next();
            if (!part) return;
            std::visit(pass, *part);
        }
        output[client] += web_socket_->pass(replies_.unread());
        output[server] += requests_.unread();
    }

    void pass_reply(http::Head& head) {
        constexpr unsigned switching = 101, first_final = 200, no_content = 204, not_modified = 304;
        const Asked asked = asked_.empty() ? Asked{} : asked_.front();
        const bool has_body = !asked.is_head && head.status >= first_final && head.status != no_content &&
                              head.status != not_modified;
        site_.prepare_reply(head.headers, has_body);
        mask(head.reason, site_.masked);
        if (head.status == switching && !asked.is_upgrade) fail("the server switched protocols unasked");
        if (head.status == switching) web_socket_.emplace(site_.masked);
        if (head.status >= first_final && !asked_.empty()) asked_.pop_front();
        is_replying_ = true;
        is_chunked_[server] = has_body && head.is_chunked;
        ends_with_connection_ =
            has_body && !head.is_chunked && http::values_of(head.headers, "content-length").empty();
        output[client] += format("HTTP/1.{} {} {}\r\n", head.minor_version, head.status, head.reason) +
                          written(head.headers);
    }

    void end_reply(http::End& end) {
        site_.prepare_reply(end.trailers, false);
        output[client] += framed(masker_.take_all(), is_chunked_[server]);
        if (is_chunked_[server]) output[client] += "0\r\n" + written(end.trailers);
        is_replying_ = false;
    }

    const Site& site_;
    http::Reader requests_{http::Reader::Kind::requests}, replies_{http::Reader::Kind::replies};
    std::deque<Asked> asked_;
    std::array<bool, 2> is_chunked_{};
    bool is_replying_ = false, ends_with_connection_ = false;
    Masker masker_;
    std::optional<WebSocketMasker> web_socket_;
};

}  // namespace

std::unique_ptr<Exchange> make_http1_exchange(const Site& site) {
    return std::make_unique<Http1Exchange>(site);
}

std::string as_http1_reply(const Refusal& refusal) {
    const std::string text = refusal.text();
    return format("HTTP/1.1 {} Refused\r\n", refusal.status) +
           written({{"Content-Type", "text/plain"},
                    {"Content-Length", std::to_string(text.size())},
                    {"Connection", "close"}}) +
           text;
}

}  // namespace runcell::proxy
