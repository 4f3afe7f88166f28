#include "container/terminal.h"

#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <termios.h>

#include "base/error.h"
#include "base/file.h"

namespace runcell::container {

Terminal open_terminal(const oci::ConsoleSize& size) {
    Fd master = open_file("/dev/ptmx", O_RDWR | O_NOCTTY);
    if (status_of(master).st_rdev != makedev(5, 2)) fail("/dev/ptmx is not the terminal multiplexer");
    const int unlocked = 0;
    check(::ioctl(master.get(), TIOCSPTLCK, &unlocked), "unlock a terminal");
    Fd slave(check(::ioctl(master.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC), "open a terminal"));
    resize_terminal(master, size);
    return {std::move(master), std::move(slave)};
}

void adopt_terminal(const Fd& slave) {
    check(::ioctl(slave.get(), TIOCSCTTY, 0), "take a controlling terminal");
    replace_standard_streams(slave);
}

void resize_terminal(const Fd& terminal, const oci::ConsoleSize& size) {
    const winsize window{.ws_row = size.height, .ws_col = size.width};
    check(::ioctl(terminal.get(), TIOCSWINSZ, &window), "resize a terminal");
}

oci::ConsoleSize terminal_size(int terminal) {
    winsize window{};
    ::ioctl(terminal, TIOCGWINSZ, &window);  // One that has hung up has no size.
    return {window.ws_row, window.ws_col};
}

void keep_plain_newlines(const Fd& terminal) {
    termios settings{};
    check(::tcgetattr(terminal.get(), &settings), "read terminal settings");
    settings.c_oflag &= ~ONLCR;
    check(::tcsetattr(terminal.get(), TCSANOW, &settings), "change terminal settings");
}

}  // namespace runcell::container
