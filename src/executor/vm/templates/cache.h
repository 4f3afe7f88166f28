// Templates: machines saved where init waits for its first message, so that later ones need not boot.
#pragma once

#include <string>

#include "base/fd.h"
#include "executor/vm/plan/sizing.h"
#include "executor/vm/vm_settings.h"

namespace runcell::executor::vm {

class TemplateCache {
public:
    static constexpr std::size_t most_templates = 8;
    // And a quarter of the file system, unless the newest alone is larger.
    static constexpr std::uint64_t most_bytes = 1024 * mebibyte;

    TemplateCache(const VmSettings& settings, const VmSize& size) : settings_(settings), size_(size) {}

    // Builds it first if it is missing or damaged. Where the cache cannot be used, warns and gives none.
    Fd obtain();

    void discard() const;  // A guest that was resumed from it has failed.

private:
    Fd open_if_sound() const;
    Fd build() const;
    void evict() const;

    const VmSettings& settings_;
    VmSize size_;
    Fd folder_;
    std::string name_;
};

}  // namespace runcell::executor::vm
