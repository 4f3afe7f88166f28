#pragma once

#include "base/fd.h"
#include "oci/process.h"

namespace runcell::container {

struct Terminal {
    Fd master;
    Fd slave;
};

// A new pseudo-terminal from this process's /dev/ptmx.
Terminal open_terminal(const oci::ConsoleSize& size);

// Makes it the standard streams and controlling terminal of this session leader.
void adopt_terminal(const Fd& slave);

void resize_terminal(const Fd& terminal, const oci::ConsoleSize& size);
oci::ConsoleSize terminal_size(int terminal);

// Stops it turning "\n" into "\r\n", for a reader that is itself a terminal, or a file.
void keep_plain_newlines(const Fd& terminal);

}  // namespace runcell::container
