// files_watch PATH...: prints "ready", and then each inotify event for a change, until one is for the name
// "end".
#include <sys/inotify.h>

#include <cstdio>
#include <cstring>
#include <map>

#include "base/error.h"
#include "base/fd.h"

int main(int count, char** paths) try {
    using namespace runcell;
    const std::map<std::uint32_t, const char*> kinds{
        {IN_MODIFY, "modify"},       {IN_ATTRIB, "attrib"},    {IN_CLOSE_WRITE, "close"},
        {IN_MOVED_FROM, "from"},     {IN_MOVED_TO, "to"},      {IN_CREATE, "create"},
        {IN_DELETE, "delete"},       {IN_DELETE_SELF, "gone"}, {IN_IGNORED, "ignored"},
        {IN_Q_OVERFLOW, "overflow"}, {IN_MOVE_SELF, "moved"}};
    const Fd events(check(::inotify_init1(IN_CLOEXEC), "make an instance"));
    std::map<int, std::string> watched;
    for (const char* path : std::span(paths + 1, count - 1))
        watched[check(::inotify_add_watch(events.get(), path,
                                          IN_ALL_EVENTS & ~(IN_OPEN | IN_ACCESS | IN_CLOSE_NOWRITE)),
                      "watch", path)] = path;
    write_all(1, "ready\n");

    std::uint32_t last_cookie = 0;
    for (char buffer[4096];;) {
        const std::size_t size = read_some(events.get(), buffer);
        inotify_event event{};
        for (std::size_t at = 0; at < size; at += sizeof event + event.len) {
            std::memcpy(&event, &buffer[at], sizeof event);
            const std::string name = event.len == 0 ? "" : &buffer[at + sizeof event];
            if (name == "end") return 0;
            const bool is_paired =
                event.cookie != 0 && std::exchange(last_cookie, event.cookie) == event.cookie;
            write_all(1, format("{} {}/{}{}{}\n", kinds.at(event.mask & ~IN_ISDIR), watched[event.wd], name,
                                (event.mask & IN_ISDIR) != 0 ? " folder" : "", is_paired ? " paired" : ""));
        }
    }
} catch (const std::exception& error) {
    std::puts(error.what());
    return 1;
}
