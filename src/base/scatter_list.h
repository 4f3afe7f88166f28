#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <span>
#include <type_traits>
#include <vector>

namespace runcell {

// Pieces of memory that a guest can rewrite at any time, seen as one run of bytes that is consumed from the
// front, so that no byte is read twice. Asking for more bytes than remain throws EINVAL, and consumes
// nothing.
class ScatterList {
public:
    ScatterList() = default;
    explicit ScatterList(std::span<const iovec> pieces);

    void append(std::span<std::byte> piece);

    std::size_t size() const { return size_; }  // In bytes.
    bool empty() const { return size_ == 0; }

    // What remains, for readv and the like. No piece is empty.
    std::span<const iovec> pieces() const { return std::span(pieces_).subspan(first_); }

    void skip(std::size_t size);
    ScatterList take(std::size_t size);  // Splits off the front.
    void truncate(std::size_t size);     // Keeps at most this many bytes.

    void read(void* target, std::size_t size);
    void write(const void* source, std::size_t size);

    template <class T>
    T read() {
        static_assert(std::is_trivially_copyable_v<T>);
        T value;
        read(&value, sizeof value);
        return value;
    }

    template <class T>
    void write(const T& value) {
        static_assert(std::has_unique_object_representations_v<T>, "padding would leak to the guest");
        write(&value, sizeof value);
    }

private:
    template <class Visit>
    void consume(std::size_t size, Visit visit);

    std::vector<iovec> pieces_;
    std::size_t first_ = 0;
    std::size_t size_ = 0;
};

}  // namespace runcell
