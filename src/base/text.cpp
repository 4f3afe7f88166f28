#include "base/text.h"

#include <algorithm>
#include <bit>
#include <cctype>

#include "base/format.h"

namespace runcell {
namespace {

// The length of the UTF-8 character that starts the text, or 0 if it is invalid or a control.
std::size_t printable_length(std::string_view text) {
    const auto lead = static_cast<unsigned char>(text[0]);
    if (lead < 0x80) return lead >= ' ' && lead != 0x7f ? 1 : 0;
    const std::size_t length = std::countl_one(lead);
    if (length < 2 || length > 4 || length > text.size()) return 0;
    char32_t code = lead & (0x7fU >> length);
    for (const char next : text.substr(1, length - 1)) {
        if ((next & 0xc0) != 0x80) return 0;
        code = code << 6 | (next & 0x3f);
    }
    constexpr char32_t least[] = {0, 0, 0xa0, 0x800, 0x10000};
    const bool surrogate = code >= 0xd800 && code <= 0xdfff;
    const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return code >= least[length] && code <= 0x10ffff && !surrogate && !reorders ? length : 0;
}

}  // namespace

std::vector<std::string> split(std::string_view text, char separator) {
    std::vector<std::string> pieces;
    for (std::size_t start = 0; start < text.size();) {
        const std::size_t end = std::min(text.find(separator, start), text.size());
        if (end > start) pieces.emplace_back(text.substr(start, end - start));
        start = end + 1;
    }
    return pieces;
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
    std::string text;
    for (const std::string& piece : pieces) {
        if (&piece != pieces.data()) text += separator;
        text += piece;
    }
    return text;
}

std::string_view trim(std::string_view text) {
    constexpr std::string_view blanks = " \t\r\n";
    const std::size_t first = text.find_first_not_of(blanks);
    if (first == std::string_view::npos) return {};
    return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::string lower_case(std::string_view text) {
    std::string lowered(text);
    std::ranges::transform(text, lowered.begin(), [](unsigned char letter) { return std::tolower(letter); });
    return lowered;
}

bool equal_ignoring_case(std::string_view left, std::string_view right) {
    const auto lower = [](unsigned char letter) { return std::tolower(letter); };
    return std::ranges::equal(left, right, {}, lower, lower);
}

// Not from_chars, for which every start would load the maths library.
std::optional<double> take_decimal(std::string_view& text) {
    const std::string digits(text.substr(0, text.find_first_not_of("0123456789.")));
    char* stop = nullptr;
    const double number = std::strtod(digits.c_str(), &stop);
    if (digits.empty() || *stop != '\0') return std::nullopt;
    text.remove_prefix(digits.size());
    return number;
}

std::string printable(std::string_view text) {
    std::string shown;
    while (!text.empty()) {
        const std::size_t length = printable_length(text);
        if (length > 0) {
            shown += text.substr(0, length);
        } else {
            shown += text[0] == '\n' ? "\\n" : format("\\x{:02x}", static_cast<unsigned char>(text[0]));
        }
        text.remove_prefix(std::max<std::size_t>(length, 1));
    }
    return shown;
}

}  // namespace runcell
