// A sound saved machine with some bytes changed, and often with a checksum that hides it.
#include <sys/mman.h>

#include "base/file.h"
#include "base/positioned_io.h"
#include "snapshot/template_image.h"
#include "test/fuzz/board.h"
#include "test/fuzz/fuzzer.h"

#ifdef __aarch64__
#include "vmm/kvm/arm64/cpu_state.h"
#include "vmm/kvm/arm64/gic.h"
#else
#include "vmm/kvm/x86/chipset.h"
#include "vmm/kvm/x86/cpu_state.h"
#include "vmm/kvm/x86/ports.h"
#endif

namespace runcell::fuzz {
namespace {

using namespace vmm::kvm;
using snapshot::ImageHeader;

constexpr std::size_t memory_size = 2 * mebibyte;  // The least. The board has only the start of it.

// All of a machine's state that is read before KVM sees it.
struct State {
    Board board;
#ifdef __aarch64__
    std::vector<arm64::CpuState> cpus{1};
    arm64::GicState gic;

    void persist(Archive& archive) {
        archive(board, cpus, gic);
    }
#else
    vmm::ConsoleTail console;
    x86::Ports ports{console};
    std::vector<x86::CpuState> cpus{1};
    x86::ChipsetState chipset;

    void persist(Archive& archive) {
        archive(board, ports, cpus, chipset);
    }
#endif
};

std::string sound_state() {
    State state;
    for (unsigned device = 0; device < Board::device_count; ++device) state.board.start(device);
    return encode(state);
}

void damage_file(const Fd& file, Input& input) {
    auto header = read_at<ImageHeader>(file, 0);
    std::string index(header.index_size, '\0');
    read_at(file, header.index_offset, std::span(index));
    damage(index, input);
    write_at(file, header.index_offset, std::span(index));
    header.index_size = index.size();
    header.index_checksum = snapshot::checksum_of(std::as_bytes(std::span(index)));
    if (input.ConsumeBool()) write_at(file, 0, std::span(&header, 1));
    if (input.ConsumeBool()) return;
    const std::string noise = input.ConsumeRandomLengthString(8);
    write_at(file, input.ConsumeIntegralInRange(0, 40), std::span(noise));
}

}  // namespace

void run(Input& input) {
    static const std::string sound = sound_state();
    const Fd file(check(::memfd_create("saved", MFD_CLOEXEC), "make a file"));
    static const std::vector memory(memory_size, std::byte{1});
    snapshot::write_template(file, memory, {{0, Board::ram_size}}, sound);
    damage_file(file, input);

    State state;
    const bool loaded = accepts([&] {
        const SavedMachine saved = snapshot::load_template(file, memory_size);
        std::ranges::copy(saved.memory.bytes().first(Board::ram_size), state.board.ram.begin());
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
