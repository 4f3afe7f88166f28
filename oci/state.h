#pragma once

#include <sys/types.h>

#include <map>
#include <string>

#include "base/json.h"

namespace runcell::oci {

enum class Status { creating, created, running, paused, stopped };

std::string_view name_of(Status status);

// What `state` prints and hooks read.
struct State {
    std::string id;
    Status status = Status::creating;
    pid_t pid = 0;
    std::string bundle;
    std::map<std::string, std::string> annotations;

    Json to_json() const;
};

}  // namespace runcell::oci
