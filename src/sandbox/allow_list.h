// A seccomp filter that kills the process for any call that is not listed. It is assembled here because
// libseccomp takes milliseconds for each, and a container's start loads four.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace runcell::sandbox {

class AllowList {
public:
    AllowList& allow(std::span<const long> calls);
    AllowList& allow(std::initializer_list<long> calls) { return allow({calls.begin(), calls.size()}); }

    // Only if the argument's low 32 bits, under `mask`, are one of `values`. Later values add to earlier.
    AllowList& allow_if(long call, unsigned argument, std::uint32_t mask,
                        const std::vector<std::uint32_t>& values);

    AllowList& answer_unimplemented(long call);

    std::size_t size() const;  // How many calls can get through.

    void load() const;  // On this thread, and those that it starts.

    struct Rule {
        std::uint32_t action = 0;
        unsigned argument = 0;
        std::uint32_t mask = 0;
        std::vector<std::uint32_t> values;  // Any, if empty.
    };

private:
    std::map<long, Rule> rules_;
};

}  // namespace runcell::sandbox
