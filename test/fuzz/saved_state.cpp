// A sound saved machine with some bytes changed, and often with a checksum that hides it.
#include <sys/mman.h>
#include <xxhash.h>

#include "base/file.h"
#include "test/fuzz/board.h"
#include "test/fuzz/fuzzer.h"
#include "vmm/kvm/positioned_io.h"
#include "vmm/kvm/saved_file.h"
#include "vmm/kvm/x86/chipset.h"
#include "vmm/kvm/x86/cpu_state.h"
#include "vmm/kvm/x86/ports.h"

namespace runcell::fuzz {
namespace {

using namespace vmm::kvm;

// All of a machine's state that is read before KVM sees it.
struct State {
    void persist(Archive& archive) { archive(board, ports, cpus, chipset); }

    Board board;
    vmm::ConsoleTail console;
    x86::Ports ports{console};
    std::vector<x86::CpuState> cpus{1};
    x86::ChipsetState chipset;
};

std::string sound_state() {
    State state;
    for (unsigned device = 0; device < Board::device_count; ++device) state.board.start(device);
    return encode(state);
}

void damage_file(const Fd& file, Input& input) {
    constexpr std::size_t contents_offset = page_size + Board::ram_size, size_offset = 24;
    std::string contents(status_of(file).st_size - contents_offset, '\0');
    read_at(file, contents_offset, std::span(contents));
    damage(contents, input);
    write_at(file, contents_offset, std::span(contents));
    const std::uint64_t size_and_checksum[] = {contents.size(),
                                               XXH3_64bits(contents.data(), contents.size())};
    if (input.ConsumeBool()) write_at(file, size_offset, std::span(size_and_checksum));
    if (input.ConsumeBool()) return;
    const std::string noise = input.ConsumeRandomLengthString(8);
    write_at(file, input.ConsumeIntegralInRange(0, 40), std::span(noise));
}

}  // namespace

void run(Input& input) {
    static const std::string sound = sound_state();
    const Fd file(check(::memfd_create("saved", MFD_CLOEXEC), "make a file"));
    write_saved_file(file, std::vector(Board::ram_size, std::byte{1}), {{0, Board::ram_size}}, sound);
    damage_file(file, input);

    State state;
    const bool loaded = accepts([&] {
        const SavedMachine saved = load_saved_file(file, Board::ram_size);
        std::ranges::copy(saved.memory.bytes(), state.board.ram.begin());
        Archive archive(saved.state);
        archive(state);
        archive.expect_end();
    });
    if (!loaded) return;
    input.ConsumeData(state.board.ram.data(), Board::ram_size);
    for (unsigned device = 0; device < Board::device_count; ++device) state.board.transport(device).settle();
    state.board.run();
}

}  // namespace runcell::fuzz
