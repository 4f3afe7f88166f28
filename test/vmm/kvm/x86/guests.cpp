#include "test/vmm/kvm/guests.h"

#include "base/archive.h"
#include "test/vmm/kvm/x86/tiny_kernel.h"

namespace runcell::test::guests {
namespace {

using namespace std::string_view_literals;

std::string kernel_of(std::string_view code) {
    TinyKernel kernel;
    code.copy(kernel.code, sizeof kernel.code);
    return encode(kernel);
}

}  // namespace

std::string wait_for_device() {
    return kernel_of(
        "\x66\xba\xf8\x03"              // mov $0x3f8, %dx
        "\xb3\x62"                      // mov $'b', %bl
        "\xc6\x05\x00\x00\x30\x00\x63"  // movb $'c', 0x300000
        "\xb0\x61\xee"                  // mov $'a', %al; out %al, %dx
        "\x80\x3d\x00\x01\x00\xd0\x00"  // 1: cmpb $0, 0xd0000100
        "\x74\xf7"                      // je 1b
        "\x88\xd8\xee"                  // mov %bl, %al; out %al, %dx
        "\xa0\x00\x00\x30\x00\xee"      // mov 0x300000, %al; out %al, %dx
        "\x0f\x0b"sv);                  // ud2
}

std::string start_device_without_queues() {
    return kernel_of(
        "\xbb\x00\x00\x00\xd0"          // mov $0xd0000000, %ebx
        "\xc7\x43\x24\x01\x00\x00\x00"  // movl $1, DRIVER_FEATURES_SEL(%ebx)
        "\xc7\x43\x20\x01\x00\x00\x00"  // movl $1, DRIVER_FEATURES(%ebx)
        "\xc7\x43\x70\x0b\x00\x00\x00"  // movl $FEATURES_OK, STATUS(%ebx)
        "\xc7\x43\x70\x0f\x00\x00\x00"  // movl $DRIVER_OK, STATUS(%ebx)
        "\xc7\x43\x70\x00\x00\x00\x00"  // movl $0, STATUS(%ebx)
        "\xeb\xdb"sv);                  // jmp to the second instruction
}

std::string grow() {
    return kernel_of(
        "\xbb\x00\xf0\xff\xcf"          // mov $0xcffff000, %ebx
        "\xc7\x03\x02\x00\x00\x00"      // movl $2, CPUS(%ebx)
        "\xc7\x43\x04\x00\x01\x00\x00"  // movl $256, MEMORY_MIB(%ebx)
        "\xc6\x05\x00\x00\x00\x0f\x61"  // movb $'a', 0xf000000
        "\xa0\x00\x00\x00\x0f"          // mov 0xf000000, %al
        "\x66\xba\xf8\x03\xee"          // mov $0x3f8, %dx; out %al, %dx
        "\xc7\x03\x05\x00\x00\x00"sv);  // movl $5, CPUS(%ebx)
}

std::string halt() {
    return kernel_of("\xf4");
}

}  // namespace runcell::test::guests
