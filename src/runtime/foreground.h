#pragma once

#include <termios.h>

#include <optional>
#include <string>

#include "base/process.h"

namespace runcell::runtime {

// Stays with a process that is not detached: passes on signals, and joins its terminal to the caller's.
// Make it before the process starts, so that no signal or early output is missed.
class Foreground {
public:
    explicit Foreground(Fd terminal_master);  // Empty if the process has no terminal.
    Foreground(const Foreground&) = delete;
    Foreground& operator=(const Foreground&) = delete;
    ~Foreground();

    int attend(const Process& child);  // Until it exits. Returns its status.

private:
    void copy_size() const;
    void read_input();
    void write_input();
    bool copy_output();

    Fd signals_;
    Fd master_;
    Fd caller_terminal_;
    std::optional<termios> saved_settings_;
    std::string input_;
    bool input_open_ = true;
    bool output_open_ = true;
};

}  // namespace runcell::runtime
