// What is measured. Paths are in the folder that test/bench/stage fills, which is the working folder.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "test/bench/sample.h"

namespace runcell::bench {

struct Runtime {
    std::string name;
    Command command;  // With its global flags.

    Command operator()(const Command& words) const;
    void remove(const std::string& container) const;
};

Runtime runcell_with(const Command& flags);
Runtime baseline_with(const Command& flags);  // Another build of runcell, if the stage has one.
Runtime peer(const std::string& name);

// runc's default config with this command, on the shared busybox root. Returns the bundle's path.
std::string make_bundle(
    const std::string& name, const Command& args, const std::function<void(Json&)>& edit = [](Json&) {});

std::function<void(Json&)> with_memory(int mib);
std::function<void(Json&)> with_size(int cpus, int mib);

// Timed to the end, and to the word "ready".
Subject running(const Runtime& runtime, const std::string& name, const std::string& bundle);
void with_job(Json& config);  // The tools are in the root, and the project in a bind mount.

Subject printing(const Runtime& runtime, const std::string& name, const std::string& bundle);

// The subjects that share a group's rounds. Makes their bundles, and starts what they need.
std::vector<Subject> subjects_of(const std::string& group);

}  // namespace runcell::bench
