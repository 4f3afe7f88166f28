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

// Runs a subject again if it fails, since the lab hangs a guest now and then.
struct Attempts {
    Json time(const Subject& subject) {
        for (;;) {
            const auto before = busy_time();
            Json sample = run_trial(subject, 1s);
            const Json* failure = sample.find("failure");
            if (failure == nullptr) return sample["ms"]["exit"];
            if (++failures > 5) fail("{}", failure->text());
            wasted += busy_time() - before;
        }
    }

    int failures = 0;
    std::chrono::nanoseconds wasted{};
};

Json back_to_back(const Runtime& runtime) {
    const Subject subject = running(runtime, runtime.name, make_bundle("true", {"/bin/true"}));
    for (int warm_up = 0; warm_up < 5; ++warm_up) Attempts().time(subject);
    std::this_thread::sleep_for(1s);
    const std::int64_t traces = count_traces(runtime);
    const auto busy = busy_time();
    Attempts attempts;
    for (int run = 0; run < containers; ++run) attempts.time(subject);
    std::this_thread::sleep_for(1s);
    Json sample = Json::object({{"subject", runtime.name + " back to back"}});
    sample["ms"]["cpu"] = milliseconds_of((busy_time() - busy - attempts.wasted) / containers);
    sample["counts"]["leftAfterASecond"] = count_traces(runtime) - traces;
    sample["counts"]["failures"] = attempts.failures;
    return sample;
}

Json side_by_side(const Runtime& runtime) {
    const std::string bundle = make_bundle("sleep", {"/bin/sleep", "1000000"});
    for (int warm_up = 0; warm_up < 5; ++warm_up)
        Attempts().time(running(runtime, runtime.name, make_bundle("true", {"/bin/true"})));
    std::this_thread::sleep_for(1s);
    const std::int64_t free_before = free_kib();
    Attempts attempts;
    Json sample = Json::object({{"subject", runtime.name + " side by side"}});
    for (int count = 1; count <= containers; ++count) {
        const std::string id = format("idle{}", count);
        const Json time =
            attempts.time({.steps = {{{runtime({"run", "--detach", "--bundle", bundle, id})}, "exit"}},
                           .recover = [&] { runtime.remove(id); }});
        if (count == 1) sample["ms"]["first"] = time;
        if (count == containers) sample["ms"]["hundredth"] = time;
    }
    std::this_thread::sleep_for(60s);  // Guests tidy their memory in the background at first.
    sample["counts"]["idleKiB"] = (free_before - free_kib()) / containers;
    sample["counts"]["failures"] = attempts.failures;
    for (int count = 1; count <= containers; ++count) runtime.remove(format("idle{}", count));
    return sample;
}

}  // namespace

Json measure_density(int part) {
    const Runtime runtime = part <= 2 ? runcell_with({"--accel", "kvm"}) : peer("runc");
    return part % 2 == 1 ? back_to_back(runtime) : side_by_side(runtime);
}

Json run_negative_control() {
    const Runtime runtime = runcell_with({"--accel", "kvm", "--cache", "damaged"});
    const Subject probe = running(runtime, "probe", make_bundle("true", {"/bin/true"}));
    Attempts().time(probe);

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
