#pragma once

#include <algorithm>
#include <string>

#include "virtio/device.h"

namespace runcell::test {

// A device that serves nothing, and remembers what its transport did to it.
struct FakeDevice : virtio::Device {
    static constexpr std::uint64_t own_feature = 1 << 3;

    virtio::Description describe() const override { return description; }
    std::span<const std::byte> config() const override { return std::as_bytes(std::span(&setting, 1)); }

    void write_config(std::size_t offset, std::span<const std::byte> bytes) override {
        std::ranges::copy(bytes, std::as_writable_bytes(std::span(&setting, 1)).subspan(offset).begin());
    }

    void activate(const virtio::Activation& given) override {
        given.queue(0);
        history += '+';
        activation = given;
    }

    void deactivate() override { history += '-'; }
    void persist(Archive& archive) override { archive(saved_value); }

    virtio::Description description = {.type = 42, .queues = 2, .queue_size = 8, .features = own_feature};
    std::uint32_t setting = 0;
    std::uint32_t saved_value = 0;
    std::string history;
    virtio::Activation activation;
};

}  // namespace runcell::test
