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
    // The descriptor is empty if the process has no terminal. A job is a command below runcell's init: it
    // stops and continues with this process, and is spared a hang-up under nohup.
    explicit Foreground(Fd terminal_master, bool is_job = false);
    Foreground(const Foreground&) = delete;
    Foreground& operator=(const Foreground&) = delete;
    ~Foreground();

    int attend(const Process& child);  // Until it exits. Returns its status.

private:
    void pass_on(int signal, const Process& child) const;
    void copy_size() const;
    void read_input();
    void write_input();
    bool copy_output();

    bool is_job_;
    Fd signals_;
    Fd master_;
    Fd caller_terminal_;
    std::optional<termios> saved_settings_;
    std::string input_;
    bool input_open_ = true;
    bool output_open_ = true;
};

}  // namespace runcell::runtime
