// Plays an engine's part with --console-socket.
//
//   console-holder FOLDER
//
// Takes a terminal's master at FOLDER/console.sock and copies its output to standard output. Each line of
// standard input is typed into it, save "size ROWS COLUMNS", which resizes it.
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/socket.h"
#include "base/text.h"
#include "container/terminal.h"

int main(int argc, char** argv) try {
    using namespace runcell;
    if (argc != 2) fail("usage: console-holder FOLDER");
    char buffer[4096];
    std::vector<Fd> received;
    receive_some(accept_connection(listen_at(open_folder(argv[1]), "console.sock")), buffer, received);
    const Fd& master = received.at(0);
    for (;;) {
        if (wait_readable({master.get(), STDIN_FILENO}) == 0) {
            const ssize_t count = ::read(master.get(), buffer, sizeof buffer);
            if (count <= 0) return 0;
            write_all(STDOUT_FILENO, {buffer, static_cast<std::size_t>(count)});
            continue;
        }
        for (const std::string& line : split({buffer, read_some(STDIN_FILENO, buffer)}, '\n')) {
            const std::vector<std::string> words = split(line, ' ');
            const auto number = [&](std::size_t index) {
                return parse_number<std::uint16_t>(words.at(index)).value();
            };
            if (line.starts_with("size ")) {
                container::resize_terminal(master, {number(1), number(2)});
            } else {
                write_all(master.get(), line + '\r');
            }
        }
    }
} catch (const std::exception& error) {
    runcell::write_all(STDERR_FILENO, error.what());
    return 1;
}
