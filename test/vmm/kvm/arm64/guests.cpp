#include "test/vmm/kvm/guests.h"

// Each is a whole Image. They run with no page tables, and x19 holds the console.
asm(R"(
.pushsection .rodata
.macro image name
    .balign 4096
    .globl \name\()_start
    \name\()_start:
    b 9f
    .word 0
    .quad 0, 0x1000, 2, 0, 0, 0
    .ascii "ARM\x64"
    .word 0
    9: mov x19, 0x09000000
    mov x20, 0x0a000000
.endm

image wait_for_device
    mov w21, 'b'
    mov x22, 0x40300000
    mov w0, 'c'
    strb w0, [x22]
    mov w0, 'a'
    strb w0, [x19]
    1: ldrb w0, [x20, 0x100]
    cbz w0, 1b
    strb w21, [x19]
    ldrb w0, [x22]
    strb w0, [x19]
    mov x0, 0x84000000  // PSCI's SYSTEM_RESET.
    add x0, x0, 9
    hvc 0

image start_device_without_queues
    1: mov w0, 1
    str w0, [x20, 0x24]  // DRIVER_FEATURES_SEL.
    str w0, [x20, 0x20]  // DRIVER_FEATURES.
    mov w0, 0xb
    str w0, [x20, 0x70]  // STATUS: FEATURES_OK, DRIVER_OK and a reset.
    mov w0, 0xf
    str w0, [x20, 0x70]
    str wzr, [x20, 0x70]
    b 1b

image grow
    mov x21, 0x09010000
    mov w0, 2
    str w0, [x21]
    mov w0, 256
    str w0, [x21, 4]
    mov x22, 0x4f000000
    mov w0, 'a'
    strb w0, [x22]
    ldrb w1, [x22]
    strb w1, [x19]
    mov w0, 5
    str w0, [x21]

image halt
    1: wfi
    b 1b
    .balign 4096
.popsection
)");

namespace runcell::test::guests {
namespace {

constexpr std::size_t image_size = 4096;

}  // namespace

extern "C" const char wait_for_device_start[], start_device_without_queues_start[], grow_start[],
    halt_start[];

std::string wait_for_device() {
    return {wait_for_device_start, image_size};
}

std::string start_device_without_queues() {
    return {start_device_without_queues_start, image_size};
}

std::string grow() {
    return {grow_start, image_size};
}

std::string halt() {
    return {halt_start, image_size};
}

}  // namespace runcell::test::guests
