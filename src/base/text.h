#pragma once

#include <charconv>
#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace runcell {

std::vector<std::string> split(std::string_view text, char separator);  // Drops empty pieces.
std::string join(const std::vector<std::string>& pieces, std::string_view separator);
std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);
bool equal_ignoring_case(std::string_view left, std::string_view right);

// One line that a terminal or a log shows as it is: controls and invalid UTF-8 become escapes.
std::string printable(std::string_view text);

// Takes a number such as 1.5 off the front of the text, if it starts with one.
std::optional<double> take_decimal(std::string_view& text);

// The whole text as a number that fits T, or nothing.
template <std::integral T>
std::optional<T> parse_number(std::string_view text, int base = 10) {
    T number{};
    const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
    if (error != std::errc{} || stop != text.data() + text.size()) return std::nullopt;
    return number;
}

}  // namespace runcell
