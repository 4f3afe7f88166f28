#include "runtime/stored_state.h"

#include "base/field.h"
#include "base/file.h"
#include "base/process_status.h"

namespace runcell::runtime {
namespace {

Json mark_to_json(const ProcessMark& mark) {
    return Json::object({{"pid", mark.pid}, {"startTicks", mark.start_ticks}});
}

ProcessMark parse_mark(const Field& field) {
    return {field["pid"].as<pid_t>(), field["startTicks"].as<std::uint64_t>()};
}

}  // namespace

ProcessMark ProcessMark::of(pid_t pid) {
    const std::optional<ProcessStatus> status = read_process_status(pid);
    if (!status) fail("process {} is not in /proc: is that mounted for this pid namespace?", pid);
    return {pid, status->start_ticks};
}

std::optional<Process> ProcessMark::find() const {
    // Opened first: if the start time matches afterwards, the handle is on the right process.
    std::optional<Process> process = pid > 0 ? Process::open(pid) : std::nullopt;
    const std::optional<ProcessStatus> status = process ? read_process_status(pid) : std::nullopt;
    if (!status || status->start_ticks != start_ticks) return std::nullopt;
    return process;
}

Json StoredState::to_json() const {
    Json document = Json::object({{"format", format_version},
                                  {"id", id},
                                  {"bundle", bundle},
                                  {"rootfs", rootfs},
                                  {"created", created},
                                  {"newKeyring", new_keyring},
                                  {"executor", executor},
                                  {"cgroup", cgroup},
                                  {"bootId", boot_id}});
    for (const auto& [key, value] : annotations) document["annotations"].add(key, value);
    if (!stages.folder.empty())
        document["stages"] = Json::object({{"folder", stages.folder}, {"sinceNs", stages.since_ns}});
    if (Field(former_cgroup)) document["formerCgroup"] = former_cgroup;
    if (creator) document["creator"] = mark_to_json(*creator);
    if (supervisor) document["supervisor"] = mark_to_json(*supervisor);
    if (process) document["process"] = mark_to_json(*process);
    for (const ProcessMark& helper : helpers) document["helpers"].push_back(mark_to_json(helper));
    return document;
}

StoredState StoredState::from_json(const Json& document) {
    const Field top(document);
    if (!top["format"]) fail("it was not written by runcell");
    if (top["format"].as<int>() != format_version)
        top["format"].reject("it is from a newer release of runcell");
    StoredState stored{.id = top["id"].as<std::string>(),
                       .bundle = top["bundle"].as<std::string>(),
                       .rootfs = top["rootfs"].as<std::string>(),
                       .created = top["created"].as<std::string>(),
                       .annotations = top["annotations"].string_map(),
                       .new_keyring = top["newKeyring"].as<bool>(),
                       .executor = top["executor"].json(),
                       .cgroup = top["cgroup"].json(),
                       .stages = {top["stages"]["folder"].or_else<std::string>(),
                                  top["stages"]["sinceNs"].or_else<std::int64_t>()},
                       .former_cgroup = top["formerCgroup"].json(),
                       .boot_id = top["bootId"].as<std::string>(),
                       .helpers = top["helpers"].list(parse_mark)};
    if (top["creator"]) stored.creator = parse_mark(top["creator"]);
    if (top["supervisor"]) stored.supervisor = parse_mark(top["supervisor"]);
    if (top["process"]) stored.process = parse_mark(top["process"]);
    return stored;
}

}  // namespace runcell::runtime
