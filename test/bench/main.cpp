// The benchmark's engine, which test/bench/run drives.
//
//   bench measure GROUP CLOCK WARM_UPS FIRST_ROUND LAST_ROUND    prints samples as JSON Lines
//   bench tables|chart SAMPLES
#include <unistd.h>

#include <algorithm>
#include <random>
#include <thread>

#include "base/error.h"
#include "base/field.h"
#include "base/file.h"
#include "base/log.h"
#include "test/bench/counters.h"
#include "test/bench/results.h"
#include "test/bench/series.h"
#include "test/bench/subjects.h"

namespace runcell::bench {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

class Rounds {
public:
    Rounds(std::string group, std::string clock) : group_(std::move(group)), clock_(std::move(clock)) {}

    void run(int warm_ups, int first, int last) {
        std::vector<Subject> subjects = subjects_of(group_);
        for (int round = first - warm_ups; round <= last; ++round) {
            std::ranges::shuffle(subjects, std::mt19937(round));
            for (const Subject& subject : subjects) {
                Json sample = sample_of(subject);
                sample["round"] = round;
                emit(round < first ? Json::object({{"warmUp", sample}}) : sample);
            }
            if (round >= first) emit(Json::object({{"finishedRound", round}}));
        }
        if (group_ != "start" && group_ != "size" && group_ != "boot" && group_ != "restore") return;
        for (const Subject& subject : subjects) {
            count_exits(subject);
            if (const Json counts = subject.count_once(); Field(counts))
                emit(Json::object({{"subject", subject.name}, {"counts", counts}}));
        }
    }

    void emit(Json sample) const {
        sample["group"] = group_;
        sample["clock"] = clock_;
        write_all(STDOUT_FILENO, sample.dump() + '\n');
    }

private:
    Json sample_of(const Subject& subject) {
        subject.prepare();
        std::this_thread::sleep_for(100ms);  // What the last one deferred must not land on this one.

        // A guest that the lab has hung makes the counted clock crawl, so there the limit is kept tight.
        const auto known = limits_.find(subject.name);
        const bool tight = clock_ == "counted" && known != limits_.end();
        const std::int64_t faults = page_faults();
        const auto began = std::chrono::steady_clock::now();
        Json sample = take_sample(subject, tight ? known->second : 5min);
        const auto limit =
            500ms + 3 * std::chrono::ceil<milliseconds>(std::chrono::steady_clock::now() - began);
        if (sample.find("failure") != nullptr) return sample;
        limits_[subject.name] = tight ? std::min(known->second, limit) : limit;
        sample["counts"]["pageFaults"] = page_faults() - faults;
        return sample;
    }

    void count_exits(const Subject& subject) {
#ifdef __aarch64__
        const KvmEvents exits("kvm_exit"), faults("kvm_guest_fault");
#else
        const KvmEvents exits("kvm_exit"), faults("kvm_page_fault");
#endif
        if (sample_of(subject).find("failure") != nullptr || exits.count() < 100) return;
        const Json counts = Json::object({{"vmExits", exits.count()}, {"nestedPageFaults", faults.count()}});
        emit(Json::object({{"subject", subject.name}, {"counts", counts}}));
    }

    std::string group_, clock_;
    std::map<std::string, milliseconds> limits_;
};

void measure(const std::vector<std::string>& words) {
    const std::string& group = words.at(1);
    Rounds rounds(group, words.at(2));
    const int first = std::stoi(words.at(4));
    const auto series = series_of(group);
    if (series.empty()) return rounds.run(std::stoi(words.at(3)), first, std::stoi(words.at(5)));
    for (std::size_t part = first; part <= series.size(); ++part) {
        rounds.emit(series[part - 1]());
        rounds.emit(Json::object({{"finishedRound", part}}));
    }
}

}  // namespace
}  // namespace runcell::bench

int main(int argc, char** argv) try {
    using namespace runcell;
    const std::vector<std::string> words(argv + 1, argv + argc);
    if (words.size() < 2) fail("use test/bench/run");
    if (words[0] == "measure") {
        bench::measure(words);
    } else {
        const std::vector<bench::Result> results = bench::read_results(read_file(words[1]));
        write_all(STDOUT_FILENO, words[0] == "chart" ? bench::chart_of(results) : bench::tables_of(results));
    }
    return 0;
} catch (const std::exception& error) {
    runcell::log::error(error.what());
    return 1;
}
