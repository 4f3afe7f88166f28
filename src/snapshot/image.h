// A saved machine on disk, a checkpoint's or a template's: one file, with a header, raw bytes, and an index
// of them at the end. A stored format: docs/formats.md describes it. Change no structure here without raising
// its version.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/archive.h"
#include "base/fd.h"
#include "base/units.h"
#include "vmm/kvm/extents.h"
#include "vmm/kvm/mapping.h"

namespace runcell::snapshot {

inline constexpr const char* image_name = "runcell.image";
inline constexpr const char* stamp_name = "runcell.checked";
inline constexpr const char* working_set_name = "runcell.working-set";

struct ImageHeader {
    static constexpr std::array<char, 8> own_magic = {'r', 'u', 'n', 'c', 'e', 'l', 'l', 'C'};
    static constexpr std::uint64_t own_version = 3;  // The earlier ones are the same, with less.

    std::array<char, 8> magic = own_magic;
    std::uint64_t version = own_version;
    std::uint64_t index_offset = 0, index_size = 0, index_checksum = 0;
};

// A file's contents, without its holes.
struct PackedContents {
    struct Piece {
        std::uint64_t offset, size;  // In the file.
        std::uint64_t place, checksum;
    };

    std::uint64_t size = 0;
    std::vector<Piece> pieces;

    void persist(Archive& archive) { archive(size, pieces); }
};

struct PackedEntry {
    std::string path;
    std::uint32_t mode = 0, uid = 0, gid = 0, modified_ns = 0;
    std::int64_t modified_seconds = 0;
    std::string target;  // Of a symlink, or else the earlier path of which this is a hard link.
    PackedContents contents;

    void persist(Archive& archive) {
        archive(path, mode, uid, gid, modified_ns, modified_seconds, target, contents);
    }
};

struct PackedStage {
    PackedContents journal;
    std::vector<PackedEntry> entries;  // Each after its folder.

    void persist(Archive& archive) { archive(journal, entries); }
};

struct ImageIndex {
    static constexpr std::uint32_t usual_page_size = 4096;
    // Each is a mapping to make at every restore. Fewer would have more zeros between them, which archives
    // fill in.
    static constexpr std::size_t extent_limit = 64;

    std::uint64_t stored_pages() const { return (checksums_place - memory_place) / vmm::kvm::page_size; }

    std::uint64_t memory_mib = 0;  // What the guest has taken.
    std::uint32_t cpus = 0;        // The most that it can.
    std::string processor;
    std::string firmware;             // Empty for runcell's own.
    std::vector<std::string> mounts;  // As describe_mounts has them.
    bool terminal = false, merged_output = false;

    std::string machine, files;  // The state of each.
    std::vector<PackedContents> nameless_files;
    std::vector<PackedStage> stages;
    std::int64_t staged_since_ns = 0;

    // The extents lie back to back, with holes for their pages of zeros. Each page has a checksum.
    Extents extents;
    std::uint64_t memory_place = 0, checksums_place = 0;

    bool grows = false;
    std::uint32_t large_page_size = 0;  // The host's, unless it is 4 KiB.

    void persist(Archive& archive) {
        archive(memory_mib, cpus, processor, firmware, mounts, terminal, merged_output, machine, files,
                nameless_files, stages, staged_since_ns, extents, memory_place, checksums_place);
        archive.since(2, grows);
        archive.since(3, large_page_size);
    }
};

ImageIndex read_index(const Fd& image);  // Throws unless it and the header are sound.

std::uint64_t checksum_of(std::span<const std::byte> bytes);
std::uint64_t checksum_of_zero_page();

// A checkpoint whose header and index are sound.
class Image {
public:
    explicit Image(const std::string& folder);

    const ImageIndex& index() const { return index_; }
    const Fd& file() const { return file_; }
    const Fd& folder() const { return folder_; }
    std::uint64_t stored_pages() const { return checksums_.size(); }
    const std::vector<std::uint64_t>& checksums() const { return checksums_; }  // Of each stored page.

    // Throws unless these are the stored pages that begin with number `first`.
    void check_pages(std::uint64_t first, std::span<const std::byte> pages) const;
    // Reads and checks every page, and gives them to `take` in batches, each with its offset in the guest's
    // memory.
    void read_memory(const std::function<void(std::uint64_t, std::span<const std::byte>)>& take) const;
    void check_memory() const;  // The same, with a stamp as its only result.
    // Whether nothing has written to the file since that was last done. A disk can still have damaged it.
    bool is_stamped() const;

private:
    Fd folder_, file_;
    ImageIndex index_;
    std::vector<std::uint64_t> checksums_;
};

// Notes beside the image that its memory is sound as the file is now. A folder that is read-only gets no
// note.
void stamp_as_checked(const Fd& folder, const Fd& image);

}  // namespace runcell::snapshot
