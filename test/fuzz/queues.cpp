// A driver that writes what it likes to MMIO registers, rings, descriptors and buffers.
#include <cstring>

#include "test/fuzz/board.h"
#include "test/fuzz/fuzzer.h"
#include "test/virtio/ring_driver.h"

namespace runcell::fuzz {
namespace {

void describe(Board& board, Input& input, unsigned table) {
    const test::RingDriver::Descriptor descriptor{mostly_below<std::uint64_t>(input, Board::ram_size),
                                                  mostly_below<std::uint32_t>(input, Board::ram_size),
                                                  mostly_below<std::uint16_t>(input, 8),
                                                  mostly_below<std::uint16_t>(input, Board::queue_size)};
    std::memcpy(
        &board.ram[table + input.ConsumeIntegralInRange(0U, Board::queue_size - 1) * sizeof descriptor],
        &descriptor, sizeof descriptor);
}

void offer(Board& board, Input& input, unsigned table) {
    auto* ring = reinterpret_cast<std::uint16_t*>(&board.ram[table + Board::to_available]);
    ring[2 + ring[1]++ % Board::queue_size] = mostly_below<std::uint16_t>(input, Board::queue_size);
}

void scribble(Board& board, Input& input) {
    const unsigned address = input.ConsumeIntegralInRange(0U, Board::ram_size - 1);
    input.ConsumeData(&board.ram[address],
                      std::min(input.ConsumeIntegralInRange(1U, 64U), Board::ram_size - address));
}

}  // namespace

void run(Input& input) {
    Board board;
    while (input.remaining_bytes() > 0) {
        const unsigned device = input.ConsumeIntegralInRange(0U, Board::device_count - 1);
        const unsigned queue = input.ConsumeIntegralInRange(0U, Board::queue_count - 1);
        switch (input.ConsumeIntegralInRange(0, 5)) {
        case 0:
            board.start(device);
            break;
        case 1:
            board.write(device, mostly_below<std::uint64_t>(input, 0x110),
                        mostly_below<std::uint32_t>(input, 17), input.PickValueInArray({4, 4, 2, 1}));
            break;
        case 2:
            describe(board, input, Board::descriptors(device, queue));
            break;
        case 3:
            offer(board, input, Board::descriptors(device, queue));
            board.write(device, VIRTIO_MMIO_QUEUE_NOTIFY, queue);
            board.run();
            break;
        case 4:
            scribble(board, input);
            break;
        default:
            const std::string frame = input.ConsumeRandomLengthString(200);
            ::send(board.wire.get(), frame.data(), frame.size(), MSG_NOSIGNAL);
        }
    }
}

}  // namespace runcell::fuzz
