#include "stage/binary_diff.h"

#include <sha1.h>
#include <sha2.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"

namespace runcell::stage {
namespace {

constexpr std::size_t largest_block = 0xffff;

void for_each_block(const Fd& file, const auto& visit) {
    check(::lseek(file.get(), 0, SEEK_SET), "rewind a file");
    char block[largest_block];
    while (const std::size_t size = read_some(file.get(), block)) visit(std::string_view(block, size));
}

template <class Context, std::size_t Digits>
std::string blob_id_by(const Fd& file, const auto& start, const auto& update, const auto& end) {
    Context context;
    start(&context);
    const auto add = [&](std::string_view bytes) {
        update(&context, reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
    };
    add(format("blob {}", status_of(file).st_size) + '\0');
    for_each_block(file, add);
    char text[Digits + 1];
    return end(&context, text);
}

std::string object_id(const Fd* file) {
    return file == nullptr ? format("{:040}", 0) : blob_id(*file, 40);
}

// A zlib stream (RFC 1950) of blocks that are stored, not compressed (RFC 1951, 3.2.4).
std::string zlib_stream(const Fd* file) {
    constexpr std::uint64_t adler_modulus = 65521;
    std::string stream = "\x78\x01";
    std::uint64_t sum = 1, sum_of_sums = 0;
    const auto add_block = [&](std::string_view block) {
        const std::size_t size = block.size();
        stream += block.empty() ? '\1' : '\0';  // Whether it is the last.
        for (const std::size_t byte : {size, size >> 8, ~size, ~size >> 8}) stream += static_cast<char>(byte);
        stream += block;
        for (const unsigned char byte : block) {
            sum += byte;
            sum_of_sums += sum;
        }
        sum %= adler_modulus;
        sum_of_sums %= adler_modulus;
    };
    if (file != nullptr) for_each_block(*file, add_block);
    add_block({});
    for (const std::uint64_t byte : {sum_of_sums >> 8, sum_of_sums, sum >> 8, sum})
        stream += static_cast<char>(byte);
    return stream;
}

// A letter for how many bytes it holds, then five digits for each four of them.
void append_base85_line(std::string& text, std::string_view bytes) {
    constexpr std::string_view digits =
        "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    text += digits[digits.find('A') + bytes.size() - 1];
    for (std::size_t start = 0; start < bytes.size(); start += 4) {
        std::uint32_t word = 0;
        for (std::size_t at = start; at < start + 4; ++at)
            word = (word << 8) | (at < bytes.size() ? static_cast<unsigned char>(bytes[at]) : 0U);
        char group[5];
        for (std::size_t place = sizeof group; place-- > 0; word /= 85) group[place] = digits[word % 85];
        text.append(group, sizeof group);
    }
    text += '\n';
}

}  // namespace

std::string blob_id(const Fd& file, std::size_t digits) {
    return digits == 40 ? blob_id_by<SHA1_CTX, 40>(file, ::SHA1Init, ::SHA1Update, ::SHA1End)
                        : blob_id_by<SHA2_CTX, 64>(file, ::SHA256Init, ::SHA256Update, ::SHA256End);
}

void append_binary_diff(std::string& text, const Fd* before, const Fd* after) {
    constexpr std::size_t bytes_in_line = 52;
    text += format("index {}..{}\nGIT binary patch\nliteral {}\n", object_id(before), object_id(after),
                   after != nullptr ? status_of(*after).st_size : 0);
    const std::string stream = zlib_stream(after);
    for (std::size_t start = 0; start < stream.size(); start += bytes_in_line)
        append_base85_line(text, std::string_view(stream).substr(start, bytes_in_line));
    text += '\n';
}

}  // namespace runcell::stage
