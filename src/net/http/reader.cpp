#include "net/http/reader.h"

#include <boost/beast/http/parser.hpp>

#include "base/error.h"
#include "base/text.h"

namespace runcell::net::http {
namespace {

namespace beast = boost::beast;

// Beast's names, for a body that is handed on as it comes.
struct PassingBody {
    using value_type = std::string;

    struct reader {
        reader(auto& /*header*/, std::string& given) : body(given) {}

        static void init(const auto& /*length*/, beast::error_code& error) { error = {}; }
        static void finish(beast::error_code& error) { error = {}; }

        std::size_t put(const boost::asio::const_buffer& bytes, beast::error_code& error) {
            error = {};
            body.append(static_cast<const char*>(bytes.data()), bytes.size());
            return bytes.size();
        }

        std::string& body;
    };
};

Headers take_headers(beast::http::fields& fields) {
    Headers headers;
    for (const auto& field : fields)
        headers.push_back({std::string(field.name_string()), std::string(field.value())});
    fields.clear();
    return headers;
}

// Beast would wait for more, while many servers take it for the end of a line.
void refuse_bare_line_feeds(std::string_view text, std::size_t from = 0) {
    for (std::size_t at = from; (at = text.find('\n', at)) != std::string::npos; ++at) {
        if (at == 0 || text[at - 1] != '\r') fail("a line of HTTP does not end in CR LF");
    }
}

}  // namespace

class Reader::Parser {
public:
    using Requests = beast::http::request_parser<PassingBody>;

    std::variant<Requests, beast::http::response_parser<PassingBody>> either;

    std::size_t put(std::string_view bytes) {
        beast::error_code error;
        const std::size_t used = std::visit(
            [&](auto& parser) {
                return parser.put(boost::asio::const_buffer(bytes.data(), bytes.size()), error);
            },
            either);
        if (error && error != beast::http::error::need_more) fail("malformed HTTP: {}", error.message());
        return used;
    }
};

std::vector<std::string> values_of(const Headers& headers, std::string_view name) {
    std::vector<std::string> values;
    for (const Header& header : headers) {
        if (equal_ignoring_case(header.name, name)) values.push_back(header.value);
    }
    return values;
}

void remove(Headers& headers, std::string_view name) {
    std::erase_if(headers, [&](const Header& header) { return equal_ignoring_case(header.name, name); });
}

std::string host_in(std::string_view authority) {
    const std::size_t colon = authority.rfind(':');
    if (colon != std::string::npos && parse_number<std::uint16_t>(authority.substr(colon + 1)))
        authority = authority.substr(0, colon);
    if (authority.starts_with('[') && authority.ends_with(']'))
        authority = authority.substr(1, authority.size() - 2);
    if (authority.ends_with('.')) authority.remove_suffix(1);
    return lower_case(authority);
}

Reader::Reader(Kind kind) : kind_(kind) {}
Reader::~Reader() = default;

void Reader::add(std::string_view bytes) {
    buffer_.erase(0, std::exchange(read_, 0));
    buffer_ += bytes;
}

bool Reader::has_whole_head() {
    while (unread().starts_with("\r\n")) read_ += 2, searched_ = 0;
    const std::string_view text = unread();
    const std::size_t from = std::exchange(searched_, text.size() - std::min<std::size_t>(text.size(), 3));
    const std::size_t end = text.find("\r\n\r\n", from);
    if (std::min(end, text.size()) > head_limit) fail("an HTTP head is over {} KiB", head_limit >> 10);
    refuse_bare_line_feeds(text.substr(0, end), from);
    // A request of HTTP/0.9 is one line, on which a server acts at once.
    const std::size_t first_end = text.find("\r\n");
    const std::string_view first = text.substr(0, first_end);
    if (kind_ == Kind::requests && first_end != std::string::npos && !first.ends_with(" HTTP/1.1") &&
        !first.ends_with(" HTTP/1.0"))
        fail("a request is not of HTTP/1");
    return end != std::string::npos;
}

std::optional<Head> Reader::next_head() {
    if (!has_whole_head()) return std::nullopt;
    searched_ = 0;
    parser_ = std::make_unique<Parser>();
    if (kind_ == Kind::replies) parser_->either.emplace<1>().skip(!expects_body_);
    const auto read_head = [&](auto& parser) {
        parser.header_limit(2 * head_limit);
        parser.body_limit(UINT64_MAX);
        read_ += parser_->put(unread());
        if (!parser.is_header_done()) fail("malformed HTTP: a head does not end");
        auto& message = parser.get();
        Head head{.minor_version = message.version() % 10, .is_chunked = parser.chunked()};
        if constexpr (std::is_same_v<decltype(parser), Parser::Requests&>) {
            head.method = std::string(message.method_string());
            head.target = std::string(message.target());
        } else {
            head.status = message.result_int();
            head.reason = std::string(message.reason());
        }
        head.headers = take_headers(message);
        return head;
    };
    Head head = std::visit(read_head, parser_->either);
    const bool has_coding = !values_of(head.headers, "transfer-encoding").empty();
    if (kind_ == Kind::requests && has_coding && (!head.is_chunked || head.minor_version == 0))
        fail("a request's length could be read in two ways");
    return head;
}

std::optional<Reader::Part> Reader::next() {
    if (!parser_) return next_head();
    const auto read_on = [&](auto& parser) -> std::optional<Part> {
        while (!parser.is_done() && parser.get().body().empty()) {
            const std::size_t used = unread().empty() ? 0 : parser_->put(unread());
            read_ += used;
            if (used > 0) continue;
            if (unread().size() > head_limit) fail("a chunk's head is over {} KiB", head_limit >> 10);
            refuse_bare_line_feeds(unread());
            return std::nullopt;
        }
        if (!parser.get().body().empty()) return BodyPiece{std::exchange(parser.get().body(), {})};
        return End{take_headers(parser.get())};
    };
    std::optional<Part> part = std::visit(read_on, parser_->either);
    if (part && std::holds_alternative<End>(*part)) parser_.reset();
    return part;
}

}  // namespace runcell::net::http
