// touch-memory MIB [THREADS]: writes to each page of fresh memory as fast as it can, and prints
// "@touch=MILLISECONDS". It fails unless each page began as zeros and kept what was written.
#include <sys/mman.h>

#include <cstdio>
#include <future>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/units.h"

namespace {

using namespace runcell;
using Words = std::span<std::uint64_t>;

constexpr std::size_t page_words = 4096 / sizeof(std::uint64_t);

Words touch(std::size_t size) {
    void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw SystemError(errno, "map memory");
    const Words words(static_cast<std::uint64_t*>(start), size / sizeof(std::uint64_t));
    for (std::size_t at = 0; at < words.size(); at += page_words) words[at] = at;
    return words;
}

// Leaves no zero where it looked, for the next program to find.
void check_and_soil(Words words) {
    for (std::size_t at = 0; at < words.size(); at += page_words) {
        if (words[at] != at || words[at + 1] != 0)
            fail("page {} holds what was not written", at / page_words);
        words[at + 1] = 1;
    }
}

}  // namespace

int main(int count, char** arguments) try {
    if (count < 2) fail("usage: touch-memory MIB [THREADS]");
    std::vector<std::future<Words>> threads(count > 2 ? std::stoul(arguments[2]) : 1);
    const std::size_t share = std::stoul(arguments[1]) / threads.size() * mebibyte;
    const auto began = std::chrono::steady_clock::now();
    for (auto& thread : threads) thread = std::async(std::launch::async, touch, share);
    for (const auto& thread : threads) thread.wait();
    const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - began;
    for (auto& thread : threads) check_and_soil(thread.get());
    std::printf("@touch=%.3f\n", taken.count());
} catch (const std::exception& error) {
    std::fprintf(stderr, "touch-memory: %s\n", error.what());
    return 1;
}
