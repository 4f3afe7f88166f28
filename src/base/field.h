#pragma once

#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/format.h"
#include "base/json.h"
#include "base/text.h"

namespace runcell {

template <class T>
struct Named {
    std::string_view name;
    T value;
};

template <class T, std::size_t Count>
std::vector<std::string> names_of(const Named<T> (&choices)[Count]) {
    std::vector<std::string> names;
    for (const Named<T>& choice : choices) names.emplace_back(choice.name);
    return names;
}

// A JSON value that knows its path, for reading a document into types. Null counts as absent.
// It borrows the document.
class Field {
public:
    explicit Field(const Json& document, std::string path = {}) : Field(&document, std::move(path)) {}

    explicit operator bool() const { return value_ != nullptr && value_->type() != Json::Type::null; }
    const std::string& path() const { return path_; }
    const Json& json() const;

    [[noreturn]] void reject(std::string_view reason) const;

    Field operator[](std::string_view key) const;  // Absent below an absent field.
    std::vector<Field> items() const;              // Empty if absent.
    std::vector<std::pair<std::string, Field>> members() const;

    // T is bool, std::string or an integer type.
    template <class T>
    T as() const {
        if constexpr (std::same_as<T, bool>) {
            return expect(Json::Type::boolean, "true or false").text() == "true";
        } else if constexpr (std::same_as<T, std::string>) {
            return string();
        } else {
            const bool numeric = *this && value_->type() == Json::Type::number;
            if (const auto number = parse_number<T>(numeric ? value_->text() : "")) return *number;
            reject_integer(std::is_signed_v<T>, sizeof(T) * 8);
        }
    }

    template <class T>
    std::optional<T> maybe() const {
        return *this ? std::optional<T>(as<T>()) : std::nullopt;
    }

    template <class T>
    T or_else(T fallback = {}) const {
        return *this ? as<T>() : std::move(fallback);
    }

    // An absent value counts as 0.
    template <std::integral T>
    T in_range(T least, T most) const {
        const T value = or_else<T>();
        if (value < least || value > most) reject(format("expected a number from {} to {}", least, most));
        return value;
    }

    template <class Parse>
    auto list(Parse parse) const {
        std::vector<decltype(parse(*this))> values;
        for (const Field& item : items()) values.push_back(parse(item));
        return values;
    }

    template <class T>
    std::vector<T> list() const {
        return list([](const Field& item) { return item.as<T>(); });
    }

    std::map<std::string, std::string> string_map() const;

    // The value whose name this string is. `kind` words the error: unknown <kind> "name".
    template <class T, std::size_t Count>
    T one_of(const Named<T> (&choices)[Count], std::string_view kind) const {
        const std::string name = string();
        for (const Named<T>& choice : choices) {
            if (choice.name == name) return choice.value;
        }
        reject_name(kind, name, names_of(choices));
    }

private:
    Field(const Json* value, std::string path) : value_(value), path_(std::move(path)) {}

    const Json& expect(Json::Type type, std::string_view description) const;
    std::string string() const;
    [[noreturn]] void reject_integer(bool is_signed, std::size_t bits) const;
    [[noreturn]] void reject_name(std::string_view kind, std::string_view name,
                                  const std::vector<std::string>& choices) const;

    const Json* value_;
    std::string path_;
};

}  // namespace runcell
