#include "cli/try_options.h"

#include <algorithm>

#include "base/file.h"
#include "base/glob.h"
#include "base/path.h"
#include "base/random.h"
#include "base/units.h"
#include "cli/duration.h"
#include "cli/size.h"
#include "git/repository.h"
#include "image/source.h"
#include "stage/batch.h"

namespace runcell::cli {
namespace {

using trying::TryMount;
using trying::TryOptions;

// No shell has expanded a path that comes from a file.
std::string with_home(const std::string& path) {
    return path == "~" || path.starts_with("~/") ? environment_variable("HOME") + path.substr(1) : path;
}

TryMount parse_mount(const std::string& text) {
    constexpr Named<TryMount::Access> modes[] = {{"ro", TryMount::Access::read},
                                                 {"rw", TryMount::Access::write},
                                                 {"staged", TryMount::Access::staged}};
    std::vector<std::string> parts = split(text, ':');
    std::ranges::transform(parts, parts.begin(), with_home);
    TryMount mount;
    for (const auto& [name, access] : modes) {
        if (parts.size() < 2 || parts.back() != name) continue;
        mount.access = access;
        parts.pop_back();
        break;
    }
    if (parts.empty() || parts.size() > 2 || (parts.size() == 2 && !parts.back().starts_with('/')))
        fail("\"{}\" is not PATH[:AT][:ro|rw|staged], where AT is absolute", text);
    mount.source = real_path(parts.front());
    mount.destination = absolute_path(parts.back());
    return mount;
}

std::string parse_variable(const std::string& variable) {
    if (variable.empty() || variable.starts_with('=')) fail("a variable needs a name");
    if (variable.find('=') != std::string::npos) return variable;
    const char* value = std::getenv(variable.c_str());
    if (value == nullptr) fail("{} is not set here", variable);
    return format("{}={}", variable, value);
}

// The text is not quoted back, since someone may have put the value in it.
trying::TrySecret parse_secret(const std::string& text) {
    const std::size_t at = text.find('@');
    const std::string name = text.substr(0, at);
    const auto fits_name = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
    if (name.empty() || !std::ranges::all_of(name, fits_name))
        fail("expected NAME@HOST[:PORT], where NAME is a variable that holds the value");
    if (at == std::string::npos) fail("{0} needs the host that it is for, as in {0}@api.example.com", name);
    return {name, net::ProxiedHost::parse(text.substr(at + 1))};
}

std::int64_t parse_cpus(const std::string& text) {
    constexpr double least = 0.01, most = 8192;
    std::string_view rest = text;
    const double count = take_decimal(rest).value_or(0);
    if (!rest.empty() || count < least || count > most)
        fail("\"{}\" is not a number of processors, such as 1.5", text);
    return static_cast<std::int64_t>(count * 1e9) / (1'000'000'000 / TryOptions::cpu_period);
}

std::int64_t parse_memory(const std::string& text) {
    constexpr std::int64_t least = 6 * mebibyte;  // As in Docker.
    const std::int64_t bytes = parse_size("memory", text);
    if (bytes < least) fail("--memory: \"{}\" is less than 6m", text);
    return bytes;
}

std::string checked_glob(const std::string& text) {
    Glob::parse(text, absolute_path("."));
    return text;
}

void set_root(TryOptions& options, const std::string& flag, const std::string& text) {
    options.root.reset();
    options.image.clear();
    if (flag == "rootfs") {
        options.root = text == "host" ? "" : real_path(with_home(text));
    } else {
        image::check_reference(options.image = with_home(text));
    }
}

void set_option(TryOptions& options, const std::string& flag, const std::string& text) {
    if (flag == "memory") options.memory_bytes = parse_memory(text);
    if (flag == "timeout") options.timeout = parse_duration(flag, text);
    within("--" + flag, [&] {
        if (flag == "rootfs" || flag == "image") set_root(options, flag, text);
        if (flag == "mount") options.mounts.push_back(parse_mount(text));
        if (flag == "hide") options.hide.push_back(checked_glob(text));
        if (flag == "show") options.show.push_back(checked_glob(text));
        if (flag == "env") options.environment.push_back(parse_variable(text));
        if (flag == "secret") options.secrets.push_back(parse_secret(text));
        if (flag == "allow") options.network.allow.push_back(net::Rule::parse(text));
        if (flag == "deny") options.network.deny.push_back(net::Rule::parse(text));
        if (flag == "publish") options.network.published.push_back(net::PublishedPort::parse(text));
        if (flag == "cpus") options.cpu_microseconds = parse_cpus(text);
    });
}

// Each value is what its flag takes, or a list of such.
void set_options(TryOptions& options, const Field& object, const std::vector<std::string>& keys) {
    refuse_repeated_keys(object);
    for (const auto& [key, value] : object.members()) {
        const std::string flag = lower_case(key);
        if (std::ranges::count(keys, flag) == 0)
            value.reject("unknown key; the keys are " + join(keys, ", "));
        if (!value) continue;
        for (const Field& item :
             value.json().type() == Json::Type::array ? value.items() : std::vector{value}) {
            const std::string text =
                item.json().type() == Json::Type::number ? item.json().text() : item.as<std::string>();
            within(item.path(), [&] { set_option(options, flag, text); });
        }
    }
}

void set_from_settings(TryOptions& options, const Settings& settings,
                       const std::optional<std::string>& profile) {
    static const std::vector<std::string> keys =
        split("rootfs image mount hide show env secret allow deny publish cpus memory timeout", ' ');
    std::vector<std::string> profiles;
    for (const TrySettings& each : settings.try_settings) {
        if (each.profile) profiles.push_back(*each.profile);
        if (each.profile == profile) set_options(options, Field(each.options, each.origin), keys);
    }
    if (profile && std::ranges::count(profiles, *profile) == 0)
        fail("--profile: there is no profile \"{}\" in {}{}", *profile, users_settings_file(),
             profiles.empty() ? "" : "; there are " + join(profiles, ", "));
}

void narrow_by(TryOptions& options, const std::string& folder) {
    const std::string file = join_path(folder, stage::project_file);
    struct stat status {};
    if (::lstat(file.c_str(), &status) < 0) return;
    if (!S_ISREG(status.st_mode)) fail("{} is not a plain file", file);
    const Json document = Json::load(file);
    TryOptions narrowing;
    within(file + ", which may only narrow access",
           [&] { set_options(narrowing, Field(document), split("hide deny cpus memory timeout", ' ')); });
    for (const std::string& text : narrowing.hide) {
        const Glob glob = Glob::parse(text);
        options.hide.push_back(glob.is_anchored() ? folder + glob.text() : text);
    }
    std::ranges::move(narrowing.network.deny, std::back_inserter(options.network.deny));
    const auto lower = [](auto& limit, const auto& other) {
        if (other && (!limit || *other < *limit)) limit = other;
    };
    lower(options.memory_bytes, narrowing.memory_bytes);
    lower(options.cpu_microseconds, narrowing.cpu_microseconds);
    lower(options.timeout, narrowing.timeout);
}

}  // namespace

TryOptions read_try_options(const Invocation& call) {
    const Arguments& arguments = call.arguments;
    TryOptions options{.id = arguments.value("name", format("try-{:08x}", random_value<std::uint32_t>())),
                       .command = arguments.operands(),
                       .pull = arguments.on("pull")};
    if (arguments.on("continue") && arguments.given("from")) fail("give --continue or --from, not both");
    if (arguments.given("rootfs") && arguments.given("image")) fail("give --rootfs or --image, not both");
    if (arguments.given("from") && arguments.value("from").empty()) fail("--from: it needs the id of a run");
    if (arguments.on("continue") || arguments.given("from")) options.from = arguments.value("from");

    set_from_settings(options, call.settings, std::nullopt);
    for (const std::string& profile : arguments.values("profile"))
        set_from_settings(options, call.settings, profile);
    for (const Flag& flag : try_flags) {
        for (const std::string& text : arguments.values(flag.name)) set_option(options, flag.name, text);
    }
    if (options.pull && options.image.empty()) fail("--pull: it needs --image");
    return options;
}

void narrow_by_project_files(TryOptions& options) {
    const std::string here = real_path(".");
    const std::optional<git::Repository> repository = git::find_repository(here);
    for (std::string folder = here;; folder = parent_path(folder)) {
        narrow_by(options, folder);
        if (!repository || folder == repository->top) return;
    }
}

}  // namespace runcell::cli
