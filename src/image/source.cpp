#include "image/source.h"

#include <unistd.h>

#include "base/command.h"
#include "base/digest.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"

namespace runcell::image {
namespace {

struct Reference {
    std::string transport, rest;  // As in containers-transports(5). The first may be empty.
};

bool is_file_transport(std::string_view transport) {
    return transport == "oci:" || transport.ends_with("-archive:");
}

Reference take_apart(const std::string& text) {
    for (const std::string transport :
         {"docker://", "docker-daemon:", "containers-storage:", "oci-archive:", "docker-archive:", "oci:"}) {
        if (text.starts_with(transport)) return {transport, text.substr(transport.size())};
    }
    return {"", text};
}

bool is_path(const Reference& reference) {
    const std::string& text = reference.rest;
    return is_file_transport(reference.transport) ||
           (reference.transport.empty() &&
            (text.starts_with('/') || text.starts_with('.') || text.ends_with(".tar") ||
             text.ends_with(".tar.gz") || text.ends_with(".tgz")));
}

void copy_with_skopeo(const std::string& from, const std::string& layout,
                      const std::vector<std::string>& flags = {}) {
    // The layout is named from its folder, since skopeo takes a colon in a path for the start of a tag.
    CommandPlan plan{.words = {"skopeo", "copy", "--remove-signatures", "--dest-compress-format=gzip"},
                     .folder = parent_path(layout),
                     .is_shown = true};
    plan.words.insert(plan.words.end(), flags.begin(), flags.end());
    plan.words.insert(plan.words.end(), {from, format("oci:{}:image", file_name(layout))});
    RunningCommand(plan).finish();
}

std::string transport_of_file(const std::string& path) {
    if (exists(path + "/oci-layout")) return "oci:";
    const std::vector<std::string> names =
        split(RunningCommand({.words = {"tar", "--list", "--force-local", "--file", path}}).finish(), '\n');
    const auto holds = [&](std::string_view name) {
        return std::ranges::any_of(names, [&](const std::string& each) { return clean_path(each) == name; });
    };
    if (holds("oci-layout")) return "oci-archive:";
    if (!holds("manifest.json")) fail("it is neither an OCI archive nor one of `docker save`");
    return "docker-archive:";
}

Source file_source(const Reference& reference) {
    const std::size_t colon = exists(reference.rest) ? std::string::npos : reference.rest.find(':');
    const std::string path = real_path(reference.rest.substr(0, colon));
    const std::string tag = colon == std::string::npos ? "" : reference.rest.substr(colon);
    const bool is_folder = S_ISDIR(status_of(open_file(path, O_PATH)).st_mode);
    return {stamp_of(is_folder ? path + "/index.json" : path) + tag, [=](const std::string& layout) {
                check(::symlink(path.c_str(), (parent_path(layout) + "/source").c_str()), "link", path);
                copy_with_skopeo(
                    (reference.transport.empty() ? transport_of_file(path) : reference.transport) + "source" +
                        tag,
                    layout);
            }};
}

// The engine's own command knows its context, its socket and its version.
Source engine_source(const std::string& engine, const std::string& name) {
    const std::string id(
        trim(RunningCommand({.words = {engine, "image", "inspect", "--format", "{{.Id}}", name}}).finish()));
    return {format("{} {}", engine, id), [=](const std::string& layout) {
                RunningCommand({.words = {engine, "save", "--output", "saved.tar", id},
                                .folder = parent_path(layout),
                                .is_shown = true})
                    .finish();
                copy_with_skopeo("docker-archive:saved.tar", layout);
            }};
}

// As for Docker, a registry on the loopback needs no TLS.
Source registry_source(const std::string& name) {
    const std::string host = name.substr(0, name.find_first_of(":/"));
    const bool is_local = name.find('/') != std::string::npos && (host == "localhost" || host == "127.0.0.1");
    return {"registry " + name, [=](const std::string& layout) {
                std::vector<std::string> flags;
                if (is_local) flags.emplace_back("--src-tls-verify=false");
                copy_with_skopeo("docker://" + name, layout, flags);
            }};
}

}  // namespace

void check_reference(const std::string& reference) {
    const Reference parts = take_apart(reference);
    const std::string& name = parts.rest;
    if (is_path(parts)) return void(file_source(parts));
    const auto is_allowed = [](unsigned char letter) {
        return std::isalnum(letter) != 0 ||
               std::string_view("._-/:@").find(static_cast<char>(letter)) != std::string::npos;
    };
    const auto has_end = [](unsigned char letter) { return std::isalnum(letter) != 0; };
    if (name.empty() || !has_end(name.front()) || !has_end(name.back()) ||
        !std::ranges::all_of(name, is_allowed) || name.find("//") != std::string::npos ||
        name.find("::") != std::string::npos)
        fail("\"{}\" is neither the name of an image, such as debian:13, nor a path, such as ./image.tar",
             reference);
}

Source find_source(const std::string& reference,
                   const std::function<bool(const std::string& key)>& is_pulled) {
    const Reference parts = take_apart(reference);
    if (is_path(parts)) return file_source(parts);
    if (parts.transport == "docker-daemon:") return engine_source("docker", parts.rest);
    if (parts.transport == "containers-storage:") return engine_source("podman", parts.rest);
    Source registry = registry_source(parts.rest);
    if (!parts.transport.empty() || is_pulled(registry.key)) return registry;
    for (const char* engine : {"docker", "podman"}) {
        try {
            return engine_source(engine, parts.rest);
        } catch (const std::runtime_error&) {
            // It is not installed or not running, or it has no such image.
        }
    }
    return registry;
}

}  // namespace runcell::image
