#include "test/bench/series.h"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "base/field.h"
#include "base/file.h"
#include "base/positioned_io.h"
#include "snapshot/image.h"
#include "test/bench/clones.h"
#include "test/bench/counters.h"
#include "test/bench/statistics.h"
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
            Json sample = take_sample(subject, limit);
            const Json* failure = sample.find("failure");
            if (failure == nullptr) return sample["ms"]["exit"];
            if (++failures > 5) fail("{}", failure->text());
            wasted += busy_time() - before;
        }
    }

    std::chrono::milliseconds limit = 1s;
    int failures = 0;
    std::chrono::nanoseconds wasted{};
};

Subject warm_up(const Runtime& runtime, const std::string& bundle, std::chrono::milliseconds limit = 1s) {
    Subject subject = running(runtime, runtime.name, bundle);
    Attempts attempts{.limit = limit};
    for (int run = 0; run < 5; ++run) attempts.time(subject);
    std::this_thread::sleep_for(1s);
    return subject;
}

Json median_of(std::span<const Json> times) {
    std::vector<double> values;
    for (const Json& time : times) values.push_back(std::stod(time.text()));
    return Json::number(format("{:.3f}", percentile(values, 0.5)));
}

Json back_to_back(const Runtime& runtime) {
    const Subject subject = warm_up(runtime, make_bundle("true", {"/bin/true"}));
    const std::int64_t traces = count_traces(runtime);
    const auto busy = busy_time();
    Attempts attempts;
    std::vector<Json> times(containers);
    for (Json& time : times) time = attempts.time(subject);
    std::this_thread::sleep_for(1s);
    Json sample = Json::object({{"subject", runtime.name + " back to back"}});
    sample["ms"]["exit"] = median_of(times);
    sample["ms"]["cpu"] = milliseconds_of((busy_time() - busy - attempts.wasted) / containers);
    sample["counts"]["leftAfterASecond"] = count_traces(runtime) - traces;
    sample["counts"]["failures"] = attempts.failures;
    return sample;
}

std::string sleeper(int number) {
    return format("idle{}", number);
}

// Leaves the containers running, and returns how long each took to start.
std::vector<Json> start_sleepers(const Runtime& runtime, const std::string& bundle, Attempts& attempts) {
    std::vector<Json> times;
    for (int count = 0; count < containers; ++count) {
        const std::string id = sleeper(count);
        times.push_back(
            attempts.time({.steps = {{{runtime({"run", "--detach", "--bundle", bundle, id})}, "exit"}},
                           .recover = [&] { runtime.remove(id); }}));
    }
    return times;
}

void remove_sleepers(const Runtime& runtime) {
    for (int count = 0; count < containers; ++count)
        run_or_throw(runtime({"delete", "--force", sleeper(count)}));
}

Json idle(const Runtime& runtime, const std::string& name, const std::function<void(Json&)>& size) {
    warm_up(runtime, make_bundle("true", {"/bin/true"}, size), 1min);
    const std::string bundle = make_bundle("sleep", {"/bin/sleep", "1000000"}, size);
    const std::int64_t free_before = free_kib();
    Attempts attempts{.limit = 1min};
    const std::vector<Json> times = start_sleepers(runtime, bundle, attempts);
    std::this_thread::sleep_for(60s);  // Guests tidy their memory in the background at first.
    const std::int64_t each = (free_before - free_kib()) / containers;
    // This fails for one that has stopped, and so would have cost nothing.
    for (int count = 0; count < containers; ++count) run_or_throw(runtime({"kill", sleeper(count), "KILL"}));
    remove_sleepers(runtime);
    return Json::object({{"subject", name + " idle"},
                         {"ms", Json::object({{"firstTen", median_of(std::span(times).first(10))},
                                              {"lastTen", median_of(std::span(times).last(10))}})},
                         {"counts", Json::object({{"kibEach", each}, {"failures", attempts.failures}})}});
}

// Damages a template past its validity check. The sample says whether the probe then failed, as it must.
Json run_negative_control() {
    const Runtime runtime = runcell_with({"--accel", "kvm", "--cache", "damaged"});
    const Subject probe = running(runtime, "probe", make_bundle("true", {"/bin/true"}));
    Attempts().time(probe);

    const std::string path = "damaged/templates/" + list_folder(open_folder("damaged/templates")).at(0);
    const Fd file = open_file(path, O_RDWR);
    const struct stat before = status_of(file);
    const snapshot::ImageIndex index = snapshot::read_index(file);
    const std::string noise(index.checksums_place - index.memory_place, '\xff');
    write_at(file, index.memory_place, std::span(noise));
    const timespec times[] = {before.st_atim, before.st_mtim};
    check(::futimens(file.get(), times), "hide the damage to", path);

    const bool failed = take_sample(probe, 1s).find("failure") != nullptr;
    return Json::object(
        {{"subject", "negative control"}, {"counts", Json::object({{"probeFailed", failed ? 1 : 0}})}});
}

}  // namespace

std::vector<std::function<Json()>> series_of(const std::string& group) {
    if (group == "control") return {run_negative_control, run_negative_control_of_clones};
    std::vector<std::function<Json()>> series;
    std::vector runtimes{runcell_with({"--accel", "kvm"}), peer("runc")};
    if (group == "density") runtimes.push_back(peer("crun"));
    if (exists("baseline")) runtimes.push_back(baseline_with({"--accel", "kvm"}));
    for (const Runtime& runtime : runtimes) {
        if (group == "idle") series.emplace_back([=] { return idle(runtime, runtime.name, [](Json&) {}); });
        if (group == "density") series.emplace_back([=] { return back_to_back(runtime); });
    }
    if (group == "idle")
        series.emplace_back([=] { return idle(runtimes[0], "64 vCPUs, 256 GiB", with_size(64, 256 << 10)); });
    return series;
}

}  // namespace runcell::bench
