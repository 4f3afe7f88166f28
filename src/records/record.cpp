#include "records/record.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/file.h"
#include "container/cgroup/folders.h"
#include "executor/network/policing.h"
#include "records/receipt.h"

namespace runcell::records {
namespace {

Json hashes(const Settings& settings, const std::string& bundle) {
    Json all = Json::object({{"config", "sha256:" + sha256(read_file(bundle + "/config.json"))}});
    if (settings.executor != ExecutorKind::vm) return all;
    executor::vm::check_firmware(settings.vm);
    all["kernel"] = "sha256:" + sha256_of_file(settings.vm.kernel, settings.vm.cache + "/digests");
    all["initrd"] = "sha256:" + sha256_of_file(settings.vm.initrd, settings.vm.cache + "/digests");
    return all;
}

// There may be no cgroup, and systemd removes one as soon as it is empty.
Json resources_used(const cgroup::Folders& folders) {
    std::optional<std::uint64_t> cpu = folders.read_number("cpuacct.usage");
    if (const auto counts = folders.pure_v2() ? folders.read("cpu.stat") : std::nullopt)
        cpu = cgroup::keyed_number(*counts, "usage_usec") * 1000;
    const auto peak = folders.read_number(folders.pure_v2() ? "memory.peak" : "memory.max_usage_in_bytes");
    return Json::object(
        {{"cpuNs", cpu ? Json(*cpu) : unknown}, {"peakMemoryBytes", peak ? Json(*peak) : unknown}});
}

}  // namespace

Json opening_record(const Settings& settings, const RunFacts& facts, std::chrono::nanoseconds now) {
    const oci::Process& process = facts.spec.process;
    std::vector<std::string> variables;
    variables.reserve(process.env.size());
    for (const std::string& variable : process.env)
        variables.push_back(variable.substr(0, variable.find('=')));
    Json stages = Json::array();
    for (const oci::Mount& mount : facts.spec.mounts) {
        if (mount.staged)
            stages.push_back(Json::object({{"source", mount.source}, {"destination", mount.destination}}));
    }
    return Json::object({
        {"format", Run::format_version},
        {"id", facts.id},
        {"status", "running"},
        {"command", process.args},
        {"folder", process.cwd},
        {"variables", variables},
        {"hashes", hashes(settings, facts.bundle)},
        {"timeoutMs",
         facts.timeout ? Json(std::chrono::ceil<std::chrono::milliseconds>(*facts.timeout).count()) : Json()},
        {"times", Json::object({{"began", format_time(now)}, {"ready", unknown}, {"ended", unknown}})},
        {"phases", unknown},
        {"outcome", Json::object({{"kind", unknown}, {"status", unknown}})},
        {"resources",
         Json::object({{"cpuNs", unknown}, {"peakMemoryBytes", unknown}, {"oomKills", unknown}})},
        {"stages", stages},
        {"stagesSynced", stages.items().empty()},
        {"changes", unknown},
        {"reached", unknown},
        {"refused", unknown},
        {"isolation",
         Json::object({{"asked", isolation_asked(settings, facts.spec)}, {"observed", nothing_observed()}})},
    });
}

void add_readiness(Json& record, const protocol::Readiness& ready) {
    record["times"]["ready"] = format_time(std::chrono::nanoseconds(ready.wall_time_ns));
    record["isolation"]["observed"] = Json::parse(ready.isolation);
    record["phases"] = Json::array();
    for (const phases::Span& span : ready.phases) {
        record["phases"].push_back(
            Json::object({{"name", span.name},
                          {"startUs", (span.start_ns - ready.phases.front().start_ns) / 1000},
                          {"lengthUs", (span.end_ns - span.start_ns) / 1000}}));
    }
}

void add_ending(Json& record, const Ending& ending) {
    const auto& [executor, subject, exit, status] = ending;
    if (exit) {
        record["outcome"] = Json::object({{"kind", status != exit->status ? "timeout"
                                                   : exit->lost           ? "lost"
                                                                          : "exited"},
                                          {"status", status}});
        if (exit->lost) record["outcome"]["error"] = printable(executor.explain_loss(subject));
    }
    record["times"]["ended"] = format_time(wall_time());
    // Only a policy sees what is refused: with no network at all, nothing gets far enough.
    if (executor::policy_in_force(subject.folder).type() != Json::Type::null) {
        record["reached"] = executor::read_reached(subject.folder);
        record["refused"] = executor::read_refusals(subject.folder);
    }
    record["resources"] = resources_used({subject.cgroup.hierarchies()});
    // On the host's kernel only a memory cgroup counts them.
    const bool counted =
        !executor.shares_kernel() || cgroup::Folders{subject.cgroup.hierarchies()}.read("memory.stat");
    record["resources"]["oomKills"] = counted ? Json(executor.oom_kills(subject)) : unknown;
}

}  // namespace runcell::records
