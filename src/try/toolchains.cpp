#include "try/toolchains.h"

#include <dirent.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "fs/status.h"

namespace runcell::trying {
namespace {

// What an installation has beside its programs. The rest of such a folder may be anything.
constexpr const char* installed_parts[] = {"bin", "sbin", "lib", "lib64", "libexec", "include", "share"};

// A folder with one of these is an installation and nothing else: a Python environment, Conda, Go, a JDK,
// Maven, Homebrew, Volta.
constexpr const char* marks_of_installation[] = {"pyvenv.cfg",  "conda-meta", "pkg/tool",   "lib/modules",
                                                 "bin/m2.conf", "Cellar",     "tools/image"};

constexpr const char* settings_with_logins[] = {"etc/npmrc", "pip.conf", ".condarc", "conf/settings.xml"};

constexpr const char* passed_variables[] = {
    "ASDF_DATA_DIR", "ASDF_DIR",         "CARGO_HOME",  "CONDA_PREFIX",  "GOPATH",     "GOROOT",
    "JAVA_HOME",     "NVM_DIR",          "PYENV_ROOT",  "PYENV_VERSION", "RBENV_ROOT", "RBENV_VERSION",
    "RUSTUP_HOME",   "RUSTUP_TOOLCHAIN", "VIRTUAL_ENV", "VOLTA_HOME"};

std::string real_path_if_any(const std::string& path) {
    return ::access(path.c_str(), F_OK) == 0 ? real_path(path) : "";
}

class Search {
public:
    Search(const Project& project, const Homes& homes, const std::vector<std::string>& own)
        : project_(project), homes_(homes), own_(own) {}

    // Returns what PATH is to have in its place.
    std::string add_entry(const std::string& entry) {
        if (!entry.starts_with('/')) return entry;
        const std::string folder = clean_path(entry);
        if (is_within(folder, project_.top)) {
            add_interpreter_of(folder);
            return entry;
        }
        const std::string real = is_within(folder, "/run") ? real_path_if_any(folder) : "";
        add_programs(real.empty() ? folder : real);
        return real.empty() ? entry : real;
    }

    bool show(const std::string& path) {
        const std::string real = is_of_system(path) ? "" : real_path_if_any(path);
        if (real.empty() || !may_show(real) || !may_show(path)) return false;
        found.sources[path] = real;
        if (!is_of_system(real)) found.sources[real] = real;
        return true;
    }

    Toolchains found;

private:
    bool is_of_system(const std::string& path) const {
        return std::ranges::any_of(system_folders,
                                   [&](const char* folder) { return is_within(path, folder); }) &&
               !is_within_any(path, homes_.all);
    }

    bool may_show(const std::string& path) const {
        const auto holds = [&](const std::string& inner) { return is_within(inner, path); };
        return std::ranges::none_of(homes_.all, holds) && std::ranges::none_of(own_, holds) &&
               !holds(homes_.callers) && parent_path(path) != "/home" && path != "/tmp" &&
               !holds(project_.top) && !is_within(path, project_.top) && !is_within_any(path, own_) &&
               !is_within_any(path, {"/dev", "/proc", "/run", "/sys"});
    }

    void add_programs(const std::string& folder) {
        if (!seen_.insert(folder).second || !show(folder)) return;
        const std::string real = found.sources.at(folder);
        const Fd opened = Fd(::open(real.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
        if (!opened) return;
        add_installation(folder);
        if (real != folder) add_programs(real);
        if (real != folder || fs::backing_of(opened) == fs::Backing::other) return;  // It may be far away.
        const fs::Tree tree(duplicate(opened.get()));
        tree.for_each_item("/", [&](const fs::FolderItem& item) {
            if (item.type == DT_LNK) add_target_of(join_path(folder, item.name));
        });
    }

    // A version manager keeps its versions beside its shims.
    void add_installation(const std::string& programs) {
        const std::string prefix = parent_path(programs), kind = file_name(programs);
        if (is_within(prefix, "/nix/store")) return void(show("/nix/store"));
        if (!may_show(prefix) && file_name(prefix) != ".local") return;
        if (file_name(prefix) == ".local") return void(show(prefix + "/lib"));  // Its share has keyrings.
        if (kind != "bin" && kind != "sbin" && kind != "shims" && kind != "condabin") return;
        const auto has = [&](const char* part) {
            return ::access(join_path(prefix, part).c_str(), F_OK) == 0;
        };
        if (kind == "shims" || std::ranges::any_of(marks_of_installation, has)) {
            show(prefix);
            for (const char* file : settings_with_logins) {
                if (has(file)) found.excluded.push_back(join_path(prefix, file));
            }
            if (kind == "shims" && !homes_.callers.empty()) show(homes_.callers + "/.tool-versions");
        } else {
            for (const char* part : installed_parts) show(join_path(prefix, part));
        }
    }

    static std::string next_after(const std::string& link) {
        const std::string target = fs::target_of(open_file(link, O_PATH | O_NOFOLLOW));
        return target.starts_with('/') ? clean_path(target) : join_path(parent_path(link), target);
    }

    // pipx, uv, bun and their like put only a link on the PATH.
    void add_target_of(const std::string& link) {
        const std::string target = next_after(link), folder = parent_path(target);
        struct stat status {};
        if (seen_.contains(folder) || is_of_system(target) || ::stat(target.c_str(), &status) < 0 ||
            !S_ISREG(status.st_mode) || (status.st_mode & S_IXUSR) == 0)
            return;
        constexpr std::string_view modules = "/node_modules/";
        if (const std::size_t at = target.find(modules); at != std::string::npos) {
            show(target.substr(0, at + modules.size() - 1));
        } else if (file_name(folder) == "bin") {
            add_programs(folder);
        } else {
            show(target);
        }
    }

    // A project's files may not widen what it sees, but its environment is useless without a real Python.
    void add_interpreter_of(const std::string& folder) {
        const std::string python = real_path_if_any(folder + "/python"), name = file_name(python);
        if (name.starts_with("python") &&
            exists(format("{}/lib/{}/os.py", parent_path(parent_path(python)), name)))
            add_programs(parent_path(python));
    }

    const Project& project_;
    const Homes& homes_;
    const std::vector<std::string>& own_;
    std::set<std::string> seen_;
};

}  // namespace

Toolchains Toolchains::find(const Project& project, const Homes& homes,
                            const std::vector<std::string>& own_folders) {
    Search search(project, homes, own_folders);
    std::vector<std::string> entries;
    for (const std::string& given :
         split(format("{}:{}", environment_variable("PATH"), system_search_path), ':')) {
        std::string entry = search.add_entry(given);
        if (std::ranges::count(entries, entry) == 0) entries.push_back(std::move(entry));
    }
    const std::string rustup = environment_variable("RUSTUP_HOME");
    if (rustup.starts_with('/') || !homes.callers.empty())
        search.show(rustup.starts_with('/') ? clean_path(rustup) : homes.callers + "/.rustup");

    Toolchains found{.excluded = std::move(search.found.excluded),
                     .environment = {"PATH=" + join(entries, ":")}};
    for (const auto& [place, source] : search.found.sources) {
        const auto holds_it = [&, &inner = place](const auto& outer) {
            return is_within(inner, outer.first);
        };
        if (std::ranges::none_of(found.sources, holds_it)) found.sources[place] = source;
    }
    for (const char* name : passed_variables) {
        if (const char* value = std::getenv(name)) found.environment.push_back(format("{}={}", name, value));
    }
    return found;
}

}  // namespace runcell::trying
