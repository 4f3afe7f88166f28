#include "try/git_identity.h"

#include <unistd.h>

#include "base/log.h"
#include "base/text.h"

namespace runcell::trying {
namespace {

bool has_global_configuration(const Homes& homes) {
    const std::string folder = environment_variable("XDG_CONFIG_HOME");
    const std::string files[] = {environment_variable("GIT_CONFIG_GLOBAL"), homes.callers + "/.gitconfig",
                                 (folder.empty() ? homes.callers + "/.config" : folder) + "/git/config"};
    return std::ranges::any_of(files,
                               [](const std::string& file) { return ::access(file.c_str(), R_OK) == 0; });
}

std::string quoted(std::string_view value) {
    std::string text = "\"";
    for (const char letter : value) {
        if (letter == '"' || letter == '\\' || letter == '\n') text += '\\';
        text += letter == '\n' ? 'n' : letter;
    }
    return text + '"';
}

}  // namespace

GitIdentity::GitIdentity(const Homes& homes) {
    if (has_global_configuration(homes) && find_program("git"))
        asked_.emplace(git::reading_command(
            "", {"config", "--null", "--get-regexp", R"(^(user|author|committer)\.(name|email)$)"}));
}

std::string GitIdentity::take_as_system_configuration() {
    std::string text = "[include]\n\tpath = /etc/gitconfig\n";
    try {
        for (const std::string& entry : split(asked_.value().finish(1), '\0')) {
            const std::size_t dot = entry.find('.'), end = entry.find('\n');
            if (end != std::string::npos)
                text += format("[{}]\n\t{} = {}\n", entry.substr(0, dot),
                               entry.substr(dot + 1, end - dot - 1), quoted(entry.substr(end + 1)));
        }
    } catch (const std::runtime_error& error) {
        log::warning(format("git will have no name or address: {}", error.what()));
    }
    return text;
}

}  // namespace runcell::trying
