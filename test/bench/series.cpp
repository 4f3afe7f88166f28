#include "test/bench/series.h"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "base/field.h"
#include "base/file.h"
#include "test/bench/counters.h"
#include "test/bench/subjects.h"

namespace runcell::bench {
namespace {

using namespace std::chrono_literals;

constexpr int containers = 100;

std::int64_t count_traces(const Runtime& runtime) {
    const auto is_process = [](const std::string& name) { return parse_number<pid_t>(name).has_value(); };
    const std::string mounts = read_file("/proc/self/mountinfo");
    return std::ranges::count_if(list_folder(open_folder("/proc")), is_process) +
           std::ranges::count(mounts, '\n') +
           static_cast<std::int64_t>(list_folder(open_folder("state-" + runtime.name)).size());
}

Json timed(const Subject& subject) {
    Json sample = run_trial(subject, 5s);
    if (const Json* failure = sample.find("failure")) fail("{}", failure->text());
    return sample["ms"]["exit"];
}

Json back_to_back(const Runtime& runtime) {
    const Subject subject = running(runtime, runtime.name, make_bundle("true", {"/bin/true"}));
    for (int warm_up = 0; warm_up < 5; ++warm_up) timed(subject);
    std::this_thread::sleep_for(1s);
    const std::int64_t traces = count_traces(runtime);
    const auto busy = busy_time();
    for (int run = 0; run < containers; ++run) timed(subject);
    std::this_thread::sleep_for(1s);
    return Json::object({{"ms", Json::object({{"cpu", milliseconds_of((busy_time() - busy) / containers)}})},
                         {"counts", Json::object({{"leftAfterASecond", count_traces(runtime) - traces}})}});
}

Json side_by_side(const Runtime& runtime) {
    const std::string bundle = make_bundle("sleep", {"/bin/sleep", "1000000"});
    const std::int64_t free_before = free_kib();
    Json sample;
    for (int count = 1; count <= containers; ++count) {
        const Json time =
            timed({.steps = {{{runtime({"run", "--detach", "--bundle", bundle, format("idle{}", count)})},
                              "exit"}}});
        if (count == 1) sample["ms"]["first"] = time;
        if (count == containers) sample["ms"]["hundredth"] = time;
    }
    std::this_thread::sleep_for(60s);  // Guests tidy their memory in the background at first.
    sample["counts"]["idleKiB"] = (free_before - free_kib()) / containers;
    for (int count = 1; count <= containers; ++count)
        run_or_throw(runtime({"delete", "--force", format("idle{}", count)}));
    return sample;
}

}  // namespace

std::vector<Json> measure_density() {
    std::vector<Json> samples;
    for (const Runtime& runtime : {runcell_with({"--accel", "kvm"}), peer("runc")}) {
        samples.push_back(back_to_back(runtime));
        samples.back()["subject"] = runtime.name + " back to back";
        samples.push_back(side_by_side(runtime));
        samples.back()["subject"] = runtime.name + " side by side";
    }
    return samples;
}

Json run_negative_control() {
    const Runtime runtime = runcell_with({"--accel", "kvm", "--cache", "damaged"});
    const Subject probe = running(runtime, "probe", make_bundle("true", {"/bin/true"}));
    timed(probe);

    const std::string path = "damaged/templates/" + list_folder(open_folder("damaged/templates")).at(0);
    const Fd file = open_file(path, O_WRONLY);
    const struct stat before = status_of(file);
    const std::string noise(8 << 20, '\xff');
    check(::pwrite(file.get(), noise.data(), noise.size(), 16 << 20), "damage the kernel's code in", path);
    const timespec times[] = {before.st_atim, before.st_mtim};
    check(::futimens(file.get(), times), "hide the damage to", path);

    const bool failed = run_trial(probe, 1s).find("failure") != nullptr;
    return Json::object(
        {{"subject", "negative control"}, {"counts", Json::object({{"probeFailed", failed ? 1 : 0}})}});
}

}  // namespace runcell::bench
