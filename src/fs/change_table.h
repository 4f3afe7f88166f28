// Where a guest learns that its cache is out of date, with no message and no waiting. It stamps each answer
// with its own clock, read before it asks, and trusts the answer while no slot for that node is above the
// stamp. Nodes share slots, which costs only requests. firmware/patches/fuse-watched-cache.patch is the other
// side.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <span>

#include "fs/file_system.h"

namespace runcell::fs {

class ChangeTable {
public:
    static constexpr std::size_t slot_count = 4096;

    struct Place {  // Guest-physical addresses.
        std::uint64_t clock = 0, slots = 0;

        bool operator==(const Place&) const = default;
    };

    using Memory = std::function<std::span<std::byte>(std::uint64_t address, std::uint64_t size)>;
    enum Part : std::uint8_t { names_and_attributes, contents };

    ChangeTable(const Memory& memory, const Place& place)
        : clock_(words_at(memory, place.clock, 1)), slots_(words_at(memory, place.slots, slot_count)) {}

    void note(NodeId node, Part part) const {
        raise(2 + (2 * static_cast<std::uint64_t>(node) + part) % (slot_count - 2));
    }
    void note_everything() const { raise(0); }

private:
    static std::span<std::uint64_t> words_at(const Memory& memory, std::uint64_t address, std::size_t count) {
        std::byte* start = memory(address, count * sizeof(std::uint64_t)).data();
        if (reinterpret_cast<std::uintptr_t>(start) % alignof(std::uint64_t) != 0) refuse(EINVAL);
        return {reinterpret_cast<std::uint64_t*>(start), count};
    }

    // The guest can falsify its clock, and so mislead only itself.
    void raise(std::size_t slot) const {
        using Word = std::atomic_ref<std::uint64_t>;
        Word{slots_[slot]}.store(Word{clock_[0]}.load() + 1);
    }

    std::span<std::uint64_t> clock_, slots_;
};

}  // namespace runcell::fs
