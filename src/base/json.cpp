#include "base/json.h"

#include <yajl/yajl_gen.h>
#include <yajl/yajl_parse.h>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace runcell {
namespace {

std::string_view as_text(const unsigned char* bytes, std::size_t size) {
    return {reinterpret_cast<const char*>(bytes), size};
}

const unsigned char* as_bytes(std::string_view text) {
    return reinterpret_cast<const unsigned char*>(text.data());
}

// yajl's own tree cuts a string at a NUL and has no depth limit, so the tree is built here.
struct Builder {
    Json root;
    std::vector<Json*> open;
    std::string key;

    static Builder& of(void* self) { return *static_cast<Builder*>(self); }

    Json& place(Json value) {
        if (open.empty()) return root = std::move(value);
        Json& parent = *open.back();
        if (parent.type() == Json::Type::array) return parent.push_back(std::move(value));
        return parent.add(std::move(key), std::move(value));
    }
    int scalar(Json value) {
        place(std::move(value));
        return 1;
    }
    int enter(Json container) {
        open.push_back(&place(std::move(container)));
        return open.size() <= Json::depth_limit ? 1 : 0;
    }
    static int leave(void* self) {
        of(self).open.pop_back();
        return 1;
    }
};

constexpr yajl_callbacks building = {
    .yajl_null = [](void* self) { return Builder::of(self).scalar({}); },
    .yajl_boolean = [](void* self, int value) { return Builder::of(self).scalar(value != 0); },
    .yajl_number =
        [](void* self, const char* text, std::size_t size) {
            return Builder::of(self).scalar(Json::number({text, size}));
        },
    .yajl_string = [](void* self, const unsigned char* text,
                      std::size_t size) { return Builder::of(self).scalar(as_text(text, size)); },
    .yajl_start_map = [](void* self) { return Builder::of(self).enter(Json::object()); },
    .yajl_map_key =
        [](void* self, const unsigned char* text, std::size_t size) {
            Builder::of(self).key = as_text(text, size);
            return 1;
        },
    .yajl_end_map = Builder::leave,
    .yajl_start_array = [](void* self) { return Builder::of(self).enter(Json::array()); },
    .yajl_end_array = Builder::leave,
};

[[noreturn]] void fail_at(std::string_view before, std::string_view reason) {
    const auto line = std::count(before.begin(), before.end(), '\n') + 1;
    fail("line {}, column {}: {}", line, before.size() - (before.rfind('\n') + 1), reason);
}

void generate(yajl_gen output, const Json& value) {
    const std::string& text = value.text();
    switch (value.type()) {
    case Json::Type::null:
        yajl_gen_null(output);
        break;
    case Json::Type::boolean:
        yajl_gen_bool(output, text == "true" ? 1 : 0);
        break;
    case Json::Type::number:
        yajl_gen_number(output, text.data(), text.size());
        break;
    case Json::Type::string:
        yajl_gen_string(output, as_bytes(text), text.size());
        break;
    case Json::Type::array:
        yajl_gen_array_open(output);
        for (const Json& item : value.items()) generate(output, item);
        yajl_gen_array_close(output);
        break;
    case Json::Type::object:
        yajl_gen_map_open(output);
        for (const Json::Member& member : value.members()) {
            yajl_gen_string(output, as_bytes(member.key), member.key.size());
            generate(output, member.value);
        }
        yajl_gen_map_close(output);
        break;
    }
}

std::string to_text(const Json& value, int beautify) {
    const std::unique_ptr<yajl_gen_t, void (*)(yajl_gen)> output(yajl_gen_alloc(nullptr), yajl_gen_free);
    yajl_gen_config(output.get(), yajl_gen_beautify, beautify);
    yajl_gen_config(output.get(), yajl_gen_indent_string, "  ");
    generate(output.get(), value);
    const unsigned char* bytes = nullptr;
    std::size_t size = 0;
    yajl_gen_get_buf(output.get(), &bytes, &size);
    return std::string(as_text(bytes, size));
}

}  // namespace

Json::Json() = default;
Json::Json(Type type, std::string text) : type_(type), text_(std::move(text)) {}
Json::Json(bool value) : Json(Type::boolean, value ? "true" : "false") {}
Json::Json(std::string value) : Json(Type::string, std::move(value)) {}
Json::Json(std::string_view value) : Json(std::string(value)) {}
Json::Json(const char* value) : Json(std::string(value)) {}

Json Json::array() {
    return {Type::array, {}};
}

Json Json::number(std::string_view text) {
    return {Type::number, std::string(text)};
}

Json Json::array(std::vector<Json> items) {
    Json value;
    value.type_ = Type::array;
    value.items_ = std::move(items);
    return value;
}

Json Json::object() {
    return object({});
}

Json Json::object(std::vector<Member> members) {
    Json value;
    value.type_ = Type::object;
    value.members_ = std::move(members);
    return value;
}

Json Json::parse(std::string_view text) {
    if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) fail("it is UTF-16; save it as UTF-8");
    if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
    Builder builder;
    const std::unique_ptr<yajl_handle_t, void (*)(yajl_handle)> parser(
        yajl_alloc(&building, nullptr, &builder), yajl_free);
    yajl_config(parser.get(), yajl_dont_validate_strings, 1);  // Arguments and paths are bytes.
    yajl_status status = yajl_parse(parser.get(), as_bytes(text), text.size());
    if (status == yajl_status_ok) {
        status = yajl_complete_parse(parser.get());
    } else {
        text = text.substr(0, yajl_get_bytes_consumed(parser.get()));
    }
    if (status == yajl_status_ok) return std::move(builder.root);
    if (status == yajl_status_client_canceled) fail_at(text, format("nested deeper than {}", depth_limit));
    unsigned char* message = yajl_get_error(parser.get(), 0, nullptr, 0);
    const std::string reason(trim(reinterpret_cast<const char*>(message)));
    yajl_free_error(parser.get(), message);
    fail_at(text, reason);
}

Json Json::load(const std::string& path) {
    const std::string text = read_file(path, AT_FDCWD, size_limit);
    return within(path, [&] { return parse(text); });
}

std::string Json::dump() const {
    return to_text(*this, 0);
}

std::string Json::pretty() const {
    return to_text(*this, 1);
}

const Json* Json::find(std::string_view key) const {
    const auto found = std::find_if(members_.rbegin(), members_.rend(), [&](const Member& member) {
        return equal_ignoring_case(member.key, key);
    });
    return found == members_.rend() ? nullptr : &found->value;
}

Json& Json::operator[](std::string_view key) {
    if (const Json* found = find(key)) return const_cast<Json&>(*found);
    return add(std::string(key), {});
}

Json& Json::add(std::string key, Json value) {
    if (type_ == Type::null) type_ = Type::object;
    if (type_ != Type::object) fail("cannot set \"{}\" in a value that is not an object", key);
    members_.push_back({std::move(key), std::move(value)});
    return members_.back().value;
}

Json& Json::push_back(Json item) {
    if (type_ == Type::null) type_ = Type::array;
    if (type_ != Type::array) fail("cannot append to a value that is not an array");
    return items_.emplace_back(std::move(item));
}

}  // namespace runcell
