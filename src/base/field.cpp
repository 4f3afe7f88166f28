#include "base/field.h"

#include "base/error.h"

namespace runcell {
namespace {

// A config has hundreds of fields, and format() would be a third of the cost of reading it.
std::string concatenate(std::initializer_list<std::string_view> parts) {
    std::size_t size = 0;
    for (const std::string_view part : parts) size += part.size();
    std::string whole;
    whole.reserve(size);
    for (const std::string_view part : parts) whole += part;
    return whole;
}

std::string path_of_member(const std::string& object, std::string_view key) {
    return concatenate({object, object.empty() ? "" : ".", key});
}

}  // namespace

const Json& Field::json() const {
    static const Json null;
    return value_ != nullptr ? *value_ : null;
}

void Field::reject(std::string_view reason) const {
    fail("{}{}{}", path_, path_.empty() ? "" : ": ", reason);
}

void Field::reject_integer(bool is_signed, std::size_t bits) const {
    reject(format("expected {} {}-bit integer", is_signed ? "a signed" : "an unsigned", bits));
}

void Field::reject_name(std::string_view kind, std::string_view name,
                        const std::vector<std::string>& choices) const {
    std::vector<std::string> offered = choices;
    std::erase(offered, "");
    reject(format("unknown {} \"{}\"; the choices are {}", kind, name, join(offered, ", ")));
}

const Json& Field::expect(Json::Type type, std::string_view description) const {
    if (json().type() != type) reject(format("expected {}", description));
    return *value_;
}

Field Field::operator[](std::string_view key) const {
    const Json* member = *this ? expect(Json::Type::object, "an object").find(key) : nullptr;
    return {member, path_of_member(path_, key)};
}

std::vector<Field> Field::items() const {
    std::vector<Field> fields;
    if (!*this) return fields;
    for (const Json& item : expect(Json::Type::array, "an array").items()) {
        fields.emplace_back(item, concatenate({path_, "[", std::to_string(fields.size()), "]"}));
    }
    return fields;
}

std::vector<std::pair<std::string, Field>> Field::members() const {
    std::vector<std::pair<std::string, Field>> fields;
    if (!*this) return fields;
    for (const Json::Member& member : expect(Json::Type::object, "an object").members()) {
        Field field(member.value, path_of_member(path_, member.key));
        if (member.key.find('\0') != std::string::npos) reject("a key contains a NUL character");
        fields.emplace_back(member.key, std::move(field));
    }
    return fields;
}

std::string Field::string() const {
    const std::string& text = expect(Json::Type::string, "a string").text();
    // The kernel would stop reading there, and act on a different name.
    if (text.find('\0') != std::string::npos) reject("contains a NUL character");
    return text;
}

std::map<std::string, std::string> Field::string_map() const {
    std::map<std::string, std::string> map;
    for (const auto& [key, value] : members()) map[key] = value.or_else<std::string>();
    return map;
}

}  // namespace runcell
