// A compact binary encoding for messages and saved machine state. One list of fields serves both ways:
//
//     struct Window { std::uint16_t rows, columns; void persist(Archive& a) { a(rows, columns); } };
//
// Fields and the kinds of a variant are known by position, so both grow only at the end.
// Loading trusts nothing: memory grows only with the bytes that are really there. Enumerators and
// ranges are for the reader to check. The encoding is part of several stored formats.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "base/error.h"

namespace runcell {

// Of the set of messages. Raise it in a release that adds a kind or a field. Revision 0 does not announce
// itself.
using Revision = std::uint16_t;
inline constexpr Revision own_revision = 3;

// A kind or a field that this program does not have. A later revision may.
class UnknownData : public std::runtime_error {
    using std::runtime_error::runtime_error;
};

class Archive {
public:
    Archive() = default;  // For saving.
    explicit Archive(std::string_view bytes) : loading_(true), input_(bytes) {}

    bool loading() const { return loading_; }
    std::string take_bytes();
    void expect_end() const;
    Revision revision_needed() const { return revision_needed_; }  // To load what has been saved.

    template <class... Fields>
    void operator()(Fields&... fields) {
        (transfer(fields), ...);
    }

    // Fields that `revision` added to the end of a whole message. While they are zero or empty they are left
    // out, so the message suits an earlier reader. With no fields, it marks a kind that `revision` added.
    template <class... Fields>
    void since(Revision revision, Fields&... fields) {
        if (loading_ && input_.empty()) return;
        const std::size_t unneeded_from = unneeded_from_.value_or(output_.size());
        (transfer(fields), ...);
        if (sizeof...(fields) > 0 && ((fields == Fields{}) && ...)) {
            unneeded_from_ = unneeded_from;
        } else {
            revision_needed_ = std::max(revision_needed_, revision);
        }
    }

    // For a kernel structure, which has no invalid values and is moved whole.
    void raw(void* data, std::size_t size);

private:
    template <class T>
    void transfer(T& value) {
        if constexpr (requires { value.persist(*this); }) {
            value.persist(*this);
        } else if constexpr (!std::is_empty_v<T>) {
            static_assert(std::has_unique_object_representations_v<T>, "padding would leak: list the fields");
            raw(&value, sizeof value);
        }
    }

    void transfer(bool& value);
    void transfer(std::string& text);

    template <class T>
    void transfer(std::vector<T>& items) {
        const std::size_t count = transfer_size(items.size());
        if (loading_) items.clear();
        for (std::size_t index = 0; index < count; ++index) {
            transfer(loading_ ? items.emplace_back() : items[index]);
        }
    }

    template <class T>
    void transfer(std::optional<T>& value) {
        bool present = value.has_value();
        transfer(present);
        if (loading_) value.reset();
        if (present) transfer(loading_ ? value.emplace() : *value);
    }

    template <class... Alternatives>
    void transfer(std::variant<Alternatives...>& value) {
        auto index = static_cast<std::uint8_t>(value.index());
        transfer(index);
        if (index >= sizeof...(Alternatives))
            throw UnknownData(format("malformed data: there is no kind {}", index));
        unsigned position = 0;
        if (loading_) ((position++ == index ? void(value.template emplace<Alternatives>()) : void()), ...);
        std::visit([this](auto& chosen) { this->transfer(chosen); }, value);
    }

    std::size_t transfer_size(std::size_t size);

    bool loading_ = false;
    std::string_view input_;
    std::string output_;
    std::optional<std::size_t> unneeded_from_;
    Revision revision_needed_ = 0;
};

// Inlined, it makes g++ 12 see faults in the branches that load.
template <class T>
[[gnu::noinline]] Archive archive_of(const T& value) {
    Archive archive;
    archive(const_cast<T&>(value));  // Saving writes to no field.
    return archive;
}

template <class T>
std::string encode(const T& value) {
    return archive_of(value).take_bytes();
}

template <class T>
T decode(std::string_view bytes) {
    Archive archive(bytes);
    T value{};
    archive(value);
    archive.expect_end();
    return value;
}

}  // namespace runcell
