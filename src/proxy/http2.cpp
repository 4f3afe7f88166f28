// HTTP/2: a session with each side, and a stream in the one for each stream in the other.
#include <nghttp2/nghttp2.h>

#include <map>
#include <utility>

#include "base/error.h"
#include "proxy/exchange.h"

namespace runcell::proxy {
namespace {

namespace http = net::http;

constexpr std::uint32_t most_streams = 100, stream_window = 256 << 10;

std::uint8_t* bytes_of(std::string& text) {
    return reinterpret_cast<std::uint8_t*>(text.data());
}

std::string_view text_of(const std::uint8_t* bytes, std::size_t size) {
    return {reinterpret_cast<const char*>(bytes), size};
}

// Never indexed: a table that the client can fill too would tell it whether a guess was right.
std::vector<nghttp2_nv> pairs_of(http::Headers& headers) {
    std::vector<nghttp2_nv> pairs;
    for (auto& [name, value] : headers)
        pairs.push_back(
            {bytes_of(name), bytes_of(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NO_INDEX});
    return pairs;
}

template <class Result>
Result checked(Result result) {
    if (result < 0) fail("HTTP/2: {}", ::nghttp2_strerror(static_cast<int>(result)));
    return result;
}

struct Stream {
    // What one side has sent, and the other has yet to get.
    struct Half {
        std::int32_t id = 0;    // In that side's session, while it is open.
        http::Headers headers;  // Those being read, and in the end the trailers.
        std::size_t headers_size = 0;
        std::string data;
        bool has_head = false, has_ended = false;
    };

    explicit Stream(const Patterns& masked) : masker(masked) {}

    std::array<Half, 2> halves;
    Masker masker;
    bool is_refused = false;
};

class Http2Exchange final : public Exchange {
public:
    explicit Http2Exchange(const Site& site) : site_(site) {
        for (const Side side : {client, server}) open_session(side);
        refill();
    }

    void receive(Side from, std::string_view bytes) override {
        checked(::nghttp2_session_mem_recv(session(from), reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                           bytes.size()));
        refill();
        if (::nghttp2_session_want_read(session(client)) == 0 &&
            ::nghttp2_session_want_write(session(client)) == 0)
            fail("HTTP/2: the session has ended");
    }

    void receive_end_of_server() override {
        send_goaway();
        for (const auto& [id, stream] : std::exchange(streams_[server], {}))
            close(server, *stream, NGHTTP2_INTERNAL_ERROR);
        refill();
    }

    // Sending on one side opens a window on the other.
    void refill() override {
        for (const Side side : {client, server, client}) {
            const std::uint8_t* bytes = nullptr;
            while (output[side].size() < backlog_limit) {
                const auto size = checked(::nghttp2_session_mem_send(session(side), &bytes));
                if (size == 0) break;
                output[side] += text_of(bytes, size);
            }
        }
    }

    bool owes_client() const override {
        return std::ranges::any_of(
            streams_[client], [](const auto& entry) { return !entry.second->halves[server].data.empty(); });
    }

private:
    struct End {
        Http2Exchange* exchange = nullptr;
        Side side = client;
        std::unique_ptr<nghttp2_session, decltype(&::nghttp2_session_del)> session{nullptr,
                                                                                   ::nghttp2_session_del};
    };

    nghttp2_session* session(Side side) { return ends_[side].session.get(); }

    // The library is C, and no exception may pass through it.
    static int on_stream(void* end, std::int32_t id, const auto& step) try {
        const auto& [exchange, side, session] = *static_cast<End*>(end);
        const auto found = exchange->streams_[side].find(id);
        if (found != exchange->streams_[side].end()) step(*exchange, side, std::shared_ptr(found->second));
        return 0;
    } catch (const std::exception&) {
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    }

    static void set_callbacks(nghttp2_session_callbacks* callbacks) {
        using Self = Http2Exchange;
        ::nghttp2_session_callbacks_set_on_begin_headers_callback(
            callbacks, [](nghttp2_session*, const nghttp2_frame* frame, void* end) {
                Self& self = *static_cast<End*>(end)->exchange;
                if (frame->headers.cat == NGHTTP2_HCAT_REQUEST)
                    self.enter(client, frame->hd.stream_id, std::make_shared<Stream>(self.site_.masked));
                return 0;
            });
        ::nghttp2_session_callbacks_set_on_header_callback(
            callbacks,
            [](nghttp2_session*, const nghttp2_frame* frame, const std::uint8_t* name, std::size_t name_size,
               const std::uint8_t* value, std::size_t value_size, std::uint8_t, void* end) {
                return on_stream(end, frame->hd.stream_id, [&](Self&, Side side, const auto& stream) {
                    Stream::Half& half = stream->halves[side];
                    half.headers_size += name_size + value_size + sizeof(http::Header);
                    if (half.headers_size > http::Reader::head_limit) fail("the headers are too large");
                    half.headers.push_back(
                        {std::string(text_of(name, name_size)), std::string(text_of(value, value_size))});
                });
            });
        ::nghttp2_session_callbacks_set_on_data_chunk_recv_callback(
            callbacks, [](nghttp2_session* session, std::uint8_t, std::int32_t id, const std::uint8_t* bytes,
                          std::size_t size, void* end) {
                ::nghttp2_session_consume_connection(session, size);
                return on_stream(end, id, [&](Self& self, Side side, const auto& stream) {
                    self.take_data(side, *stream, text_of(bytes, size));
                });
            });
        ::nghttp2_session_callbacks_set_on_frame_recv_callback(
            callbacks, [](nghttp2_session*, const nghttp2_frame* frame, void* end) {
                if (const End& from = *static_cast<End*>(end);
                    frame->hd.type == NGHTTP2_GOAWAY && from.side == server)
                    from.exchange->send_goaway();
                return on_stream(end, frame->hd.stream_id, [&](Self& self, Side side, const auto& stream) {
                    self.take_frame(side, stream, frame->hd);
                });
            });
        ::nghttp2_session_callbacks_set_on_stream_close_callback(
            callbacks, [](nghttp2_session*, std::int32_t id, std::uint32_t error, void* end) {
                return on_stream(end, id, [&](Self& self, Side side, const auto& stream) {
                    self.close(side, *stream, error);
                });
            });
    }

    void open_session(Side side) {
        nghttp2_session_callbacks* callbacks = nullptr;
        nghttp2_option* options = nullptr;
        nghttp2_session* made = nullptr;
        checked(::nghttp2_session_callbacks_new(&callbacks));
        checked(::nghttp2_option_new(&options));
        set_callbacks(callbacks);
        ::nghttp2_option_set_no_auto_window_update(options, 1);
        const int result = (side == client ? ::nghttp2_session_server_new2 : ::nghttp2_session_client_new2)(
            &made, callbacks, &ends_[side], options);
        ::nghttp2_session_callbacks_del(callbacks);
        ::nghttp2_option_del(options);
        checked(result);
        ends_[side].exchange = this;
        ends_[side].side = side;
        ends_[side].session.reset(made);
        const nghttp2_settings_entry settings[] = {{NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, most_streams},
                                                   {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, stream_window},
                                                   {NGHTTP2_SETTINGS_ENABLE_PUSH, 0}};
        checked(::nghttp2_submit_settings(made, 0, settings, std::size(settings)));
        checked(::nghttp2_session_set_local_window_size(made, 0, 0, 4 * stream_window));
    }

    void enter(Side side, std::int32_t id, const std::shared_ptr<Stream>& stream) {
        stream->halves[side].id = id;
        streams_[side][id] = stream;
    }

    void send_goaway() {
        ::nghttp2_submit_goaway(session(client), 0,
                                ::nghttp2_session_get_last_proc_stream_id(session(client)), NGHTTP2_NO_ERROR,
                                nullptr, 0);
    }

    void take_data(Side from, Stream& stream, std::string_view bytes) {
        Stream::Half& half = stream.halves[from];
        const std::int32_t far_id = stream.halves[other_than(from)].id;
        if (far_id == 0 || stream.is_refused)
            return void(::nghttp2_session_consume_stream(session(from), half.id, bytes.size()));
        if (from == server) stream.masker.add(bytes);
        half.data += from == server ? stream.masker.take() : std::string(bytes);
    }

    void take_frame(Side from, const std::shared_ptr<Stream>& stream, const nghttp2_frame_hd& frame) {
        if (stream->is_refused || (frame.type != NGHTTP2_HEADERS && frame.type != NGHTTP2_DATA)) return;
        Stream::Half& half = stream->halves[from];
        half.has_ended = (frame.flags & NGHTTP2_FLAG_END_STREAM) != 0;
        if (from == server && half.has_ended) half.data += stream->masker.take_all();
        try {
            if (from == server) site_.prepare_reply(half.headers, !half.has_head && !half.has_ended);
            if (!half.has_head) return from == client ? pass_request(stream) : pass_reply(*stream);
        } catch (const Refusal& refusal) {
            return refuse(*stream, refusal);
        }
        ::nghttp2_session_resume_data(session(other_than(from)), stream->halves[other_than(from)].id);
    }

    void pass_request(const std::shared_ptr<Stream>& stream) {
        Stream::Half& half = stream->halves[client];
        http::Headers headers = std::exchange(half.headers, {});
        site_.prepare_request(headers);
        if (http::values_of(headers, ":path").empty())
            throw Refusal(Refusal::misdirected, "this is no tunnel");
        // A client can cancel its streams faster than a server closes them.
        if (streams_[server].size() > 4 * most_streams) fail("too many streams");
        half.has_head = true;
        const std::vector<nghttp2_nv> pairs = pairs_of(headers);
        const nghttp2_data_provider body{{}, provide};
        enter(server,
              checked(::nghttp2_submit_request(session(server), nullptr, pairs.data(), pairs.size(),
                                               half.has_ended ? nullptr : &body, nullptr)),
              stream);
    }

    void pass_reply(Stream& stream) {
        Stream::Half& half = stream.halves[server];
        http::Headers headers = std::exchange(half.headers, {});
        const std::int32_t id = stream.halves[client].id;
        if (id == 0) return;
        half.has_head = !http::values_of(headers, ":status").at(0).starts_with('1');
        const std::vector<nghttp2_nv> pairs = pairs_of(headers);
        const nghttp2_data_provider body{{}, provide};
        checked(half.has_head
                    ? ::nghttp2_submit_response(session(client), id, pairs.data(), pairs.size(),
                                                half.has_ended && half.data.empty() ? nullptr : &body)
                    : ::nghttp2_submit_headers(session(client), 0, id, nullptr, pairs.data(), pairs.size(),
                                               nullptr));
    }

    void refuse(Stream& stream, const Refusal& refusal) {
        Stream::Half& half = stream.halves[server];
        if (half.id != 0) ::nghttp2_submit_rst_stream(session(server), 0, half.id, NGHTTP2_CANCEL);
        half.headers = {{":status", std::to_string(refusal.status)}, {"content-type", "text/plain"}};
        half.data = refusal.text();
        half.has_ended = stream.is_refused = true;
        pass_reply(stream);
    }

    // A whole reply is still delivered.
    void close(Side side, Stream& stream, std::uint32_t error) {
        streams_[side].erase(std::exchange(stream.halves[side].id, 0));
        const Side far = other_than(side);
        Stream::Half& other = stream.halves[far];
        if (other.id == 0) return;
        if (side == server && stream.halves[server].has_ended)
            return void(::nghttp2_session_consume_stream(session(far), other.id,
                                                         std::exchange(other.data, {}).size()));
        ::nghttp2_submit_rst_stream(session(far), 0, other.id,
                                    error != NGHTTP2_NO_ERROR ? error : std::uint32_t{NGHTTP2_CANCEL});
    }

    // A sender's window opens only as the receiver takes its data.
    static ssize_t provide(nghttp2_session* session, std::int32_t id, std::uint8_t* room, std::size_t size,
                           std::uint32_t* flags, nghttp2_data_source* /*source*/, void* end) {
        ssize_t result = NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
        const int failure = on_stream(end, id, [&](Http2Exchange& self, Side side, const auto& stream) {
            Stream::Half& half = stream->halves[other_than(side)];
            const std::size_t count = half.data.copy(reinterpret_cast<char*>(room), size);
            half.data.erase(0, count);
            if (half.id != 0 && !stream->is_refused)
                ::nghttp2_session_consume_stream(self.session(other_than(side)), half.id, count);
            const bool is_last = half.has_ended && half.data.empty();
            result = count == 0 && !is_last ? ssize_t{NGHTTP2_ERR_DEFERRED} : static_cast<ssize_t>(count);
            if (is_last) *flags |= NGHTTP2_DATA_FLAG_EOF;
            if (!is_last || half.headers.empty() || stream->is_refused) return;
            *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
            const std::vector<nghttp2_nv> trailers = pairs_of(half.headers);
            checked(::nghttp2_submit_trailer(session, id, trailers.data(), trailers.size()));
        });
        return failure != 0 ? failure : result;
    }

    const Site& site_;
    std::array<std::map<std::int32_t, std::shared_ptr<Stream>>, 2> streams_;
    std::array<End, 2> ends_;
};

}  // namespace

std::unique_ptr<Exchange> make_http2_exchange(const Site& site) {
    return std::make_unique<Http2Exchange>(site);
}

}  // namespace runcell::proxy
