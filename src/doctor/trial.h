// A container that `doctor` really runs: `sleep`, from the host's own system, with state of its own.
#pragma once

#include <string>

#include "settings/settings.h"

namespace runcell::doctor {

class TrialContainer {
public:
    explicit TrialContainer(Settings settings);  // Leaves it created.
    TrialContainer(const TrialContainer&) = delete;
    ~TrialContainer() { remove(); }

    void add_interface(bool with_firewall) const;
    void start() const;
    void pause_and_resume() const;

private:
    void remove() const noexcept;

    Settings settings_;
    std::string id_, folder_;
};

}  // namespace runcell::doctor
