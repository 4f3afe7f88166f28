#include "fs/stage/git_index.h"

#include <unistd.h>

#include "base/byte_reader.h"
#include "base/file.h"

namespace runcell::fs {
namespace {

std::size_t take_varint(ByteReader& reader) {
    std::size_t byte = reader.number(1), value = byte & 0x7f;
    while ((byte & 0x80) != 0) value = (value + 1) << 7 | ((byte = reader.number(1)) & 0x7f);
    return value;
}

GitIndex parse(ByteReader reader, std::size_t id_size) {
    constexpr std::size_t extended = 0x4000, length_mask = 0xfff;
    if (reader.take(4) != "DIRC") fail("it is no index");
    const std::size_t version = reader.number(4);
    if (version < 2 || version > 4) fail("its version is unknown");
    GitIndex index;
    std::string path;
    std::size_t room = 4 * default_read_limit;  // Version 4 compresses paths.
    for (std::size_t count = reader.number(4); count > 0; --count) {
        const std::size_t start = reader.rest().size();
        std::string state(reader.take(40).substr(24, 4));
        state += reader.take(id_size);
        const std::size_t flags = reader.number(2);
        state += format("{:x}.{:x};", flags, (flags & extended) != 0 ? reader.number(2) : 0);
        path.resize(version == 4 ? path.size() - std::min(take_varint(reader), path.size()) : 0);
        path += reader.take(reader.rest().find('\0'));
        reader.take(1);
        if (path.empty() || std::min(path.size(), length_mask) != (flags & length_mask) || path.size() > room)
            fail("a path is damaged");
        room -= path.size();
        if (version < 4) reader.take((8 - (start - reader.rest().size()) % 8) % 8);
        index[path] += state;
    }
    while (reader.rest().size() != id_size) {
        if (reader.take(4) == "link") fail("it is split");
        reader.take(reader.number(4));
    }
    return index;
}

}  // namespace

// Only the repository's configuration says which hash it has, but an index parses with just one of them.
std::optional<GitIndex> read_git_index(const Fd& file) {
    for (const std::size_t id_size : {20, 32}) {
        try {
            check(::lseek(file.get(), 0, SEEK_SET), "rewind a file");
            return parse(ByteReader(read_to_end(file.get())), id_size);
        } catch (const std::runtime_error&) {
            // The other may fit.
        }
    }
    return std::nullopt;
}

}  // namespace runcell::fs
