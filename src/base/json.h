#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace runcell {

// A JSON value. Numbers keep their text, since no one type holds both -1 and RLIM_INFINITY.
class Json {
public:
    enum class Type { null, boolean, number, string, array, object };
    struct Member;

    static constexpr std::size_t size_limit = 16 << 20;
    static constexpr std::size_t depth_limit = 64;

    // Defined out of line, where Member is complete.
    Json();
    Json(bool value);
    Json(std::integral auto value);
    Json(std::string value);
    Json(std::string_view value);
    Json(const char* value);

    template <class T>
    Json(const std::vector<T>& items);

    static Json number(std::string_view text);
    static Json array();
    static Json array(std::vector<Json> items);
    static Json object();
    static Json object(std::vector<Member> members);

    // Accepts a UTF-8 byte-order mark. Errors give the line and column.
    static Json parse(std::string_view text);
    static Json load(const std::string& path);

    std::string dump() const;
    std::string pretty() const;  // Indented, with a final newline.

    Type type() const { return type_; }
    const std::string& text() const { return text_; }
    const std::vector<Json>& items() const { return items_; }
    const std::vector<Member>& members() const { return members_; }

    // Keys match in any letter case and the last match wins, as in Go, which engines are written in.
    const Json* find(std::string_view key) const;
    Json& operator[](std::string_view key);  // Adds the key if need be; null becomes an object.
    Json& add(std::string key, Json value);  // Adds without looking.
    Json& push_back(Json item);              // Null becomes an array.

private:
    Json(Type type, std::string text);

    Type type_ = Type::null;
    std::string text_;
    std::vector<Json> items_;
    std::vector<Member> members_;
};

struct Json::Member {
    std::string key;
    Json value;
};

Json::Json(std::integral auto value) : Json(Type::number, std::to_string(value)) {}

template <class T>
Json::Json(const std::vector<T>& items) : type_(Type::array), items_(items.begin(), items.end()) {}

}  // namespace runcell
