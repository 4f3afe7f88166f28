// Resource limits as an ordered list of writes to cgroup files.
#pragma once

#include <functional>

#include "container/cgroup/folders.h"

namespace runcell::cgroup {

enum class IfMissing { refuse, warn, skip };

struct Setting {
    std::string field;  // Below linux.resources.
    std::string file;
    std::string value;
    IfMissing if_missing = IfMissing::refuse;
};

using Settings = std::vector<Setting>;

// What a cgroup file holds now, or nothing if there is no such file.
using ReadFile = std::function<std::optional<std::string>(std::string_view file)>;

// These leave out the device rules. They throw at a limit that the version cannot express.
Settings v1_settings(const oci::Resources& resources, const ReadFile& current);
Settings v2_settings(const oci::Resources& resources, const ReadFile& current);

void apply(const Settings& settings, const Folders& folders);

// The writes that would take `settings` back, in their order, given what the files hold before them.
Settings inverse_of(const Settings& settings, const ReadFile& current);

// The rest is what the two versions share.

[[noreturn]] void refuse(std::string_view field, std::string_view reason);
void warn_of_no_effect(std::string_view field, std::string_view reason);

std::optional<std::uint64_t> current_number(const ReadFile& current, std::string_view file);

// A limit that is negative for none. Having no limit needs no controller.
Setting limit_setting(std::string field, std::string file, std::int64_t limit, const char* unlimited);

void check_memory(const oci::Memory& memory, const ReadFile& current, std::string_view usage_file);

// Puts the CPU weight, quota and burst, and the idle flag, in an order that the kernel accepts.
void add_cpu(Settings& settings, const oci::Cpu& cpu, const Settings& weight_and_quota,
             const std::string& burst_file, const ReadFile& current);

void add_pids_and_rdma(Settings& settings, const oci::Resources& resources);
void add_hugepages(Settings& settings, const oci::Resources& resources, std::string_view file_suffix);

}  // namespace runcell::cgroup
