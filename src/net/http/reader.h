// One direction of an HTTP/1 connection, taken apart as it comes.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace runcell::net::http {

struct Header {
    std::string name, value;
};
using Headers = std::vector<Header>;

std::vector<std::string> values_of(const Headers& headers, std::string_view name);
void remove(Headers& headers, std::string_view name);

// Of a Host header or a URL's authority: in lower case, with no port, brackets or final dot.
std::string host_in(std::string_view authority);

struct Head {
    std::string method, target;  // Of a request.
    unsigned status = 0;         // Of a reply.
    std::string reason;
    unsigned minor_version = 1;
    Headers headers;
    bool is_chunked = false;
};

struct BodyPiece {
    std::string bytes;  // With no chunks' framing.
};

struct End {
    Headers trailers;
};

class Reader {
public:
    static constexpr std::size_t head_limit = 64 << 10;

    enum class Kind { requests, replies };
    using Part = std::variant<Head, BodyPiece, End>;

    explicit Reader(Kind kind);
    ~Reader();

    void add(std::string_view bytes);

    // None until more is added. Throws for what is malformed, or what a server might read in another way.
    std::optional<Part> next();

    bool is_between_messages() const { return !parser_; }
    void expect_body(bool expected) { expects_body_ = expected; }  // A reply to HEAD has none.

    std::string_view unread() const { return std::string_view(buffer_).substr(read_); }

private:
    class Parser;

    std::optional<Head> next_head();
    bool has_whole_head();

    const Kind kind_;
    std::unique_ptr<Parser> parser_;
    std::string buffer_;
    std::size_t read_ = 0;
    std::size_t searched_ = 0;  // Of the unread bytes, for the end of a head.
    bool expects_body_ = true;
};

}  // namespace runcell::net::http
