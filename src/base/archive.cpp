#include "base/archive.h"

namespace runcell {

std::string Archive::take_bytes() {
    output_.resize(unneeded_from_.value_or(output_.size()));
    return std::move(output_);
}

void Archive::expect_end() const {
    if (!input_.empty()) throw UnknownData(format("malformed data: {} bytes are left over", input_.size()));
}

void Archive::raw(void* data, std::size_t size) {
    if (!loading_) {
        output_.append(static_cast<const char*>(data), size);
        unneeded_from_.reset();
        return;
    }
    if (size > input_.size()) fail("malformed data: it ends early");
    input_.remove_prefix(input_.copy(static_cast<char*>(data), size));
}

void Archive::transfer(bool& value) {
    std::uint8_t byte = value ? 1 : 0;
    transfer(byte);
    if (byte > 1) fail("malformed data: {} is not a truth value", byte);
    if (loading_) value = byte == 1;
}

void Archive::transfer(std::string& text) {
    const std::size_t size = transfer_size(text.size());
    if (loading_) text.resize(size);
    raw(text.data(), size);
}

std::size_t Archive::transfer_size(std::size_t size) {
    std::uint64_t stored = size;
    transfer(stored);
    if (loading_ && stored > input_.size()) fail("malformed data: it ends early");
    return stored;
}

}  // namespace runcell
