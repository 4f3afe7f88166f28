// Any stream from a workload, to the reader that finds its sites, and any index of git's.
#include "base/file.h"
#include "fs/stage/git_index.h"
#include "net/policy/site_reader.h"
#include "test/fuzz/fuzzer.h"

namespace runcell::fuzz {

void run(Input& input) {
    using namespace std::string_literals;
    const std::string starts[] = {"", "\x16\3\1", "GET / HTTP/1.1\r\nHost: a\r\n",
                                  "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n",
                                  "DIRC\0\0\0"s};
    const std::size_t piece_size = input.ConsumeIntegralInRange<std::size_t>(1, 64);
    const std::string& start = starts[input.ConsumeIntegralInRange<std::size_t>(0, std::size(starts) - 1)];
    const std::string stream = start + input.ConsumeRemainingBytesAsString();
    if (stream.starts_with("DIRC")) return void(fs::read_git_index(make_memory_file(stream)));

    const auto sites_in = [&](std::size_t size) -> std::optional<std::vector<std::string>> {
        net::SiteReader reader(8000);
        std::vector<std::string> sites;
        try {
            for (std::size_t at = 0; at < stream.size(); at += size)
                std::ranges::copy(reader.read(stream.substr(at, size)), std::back_inserter(sites));
        } catch (const std::runtime_error&) {
            return std::nullopt;
        }
        return sites;
    };
    const auto in_pieces = sites_in(piece_size), at_once = sites_in(stream.size());
    require(!in_pieces || !at_once || in_pieces == at_once, "cutting a stream up hides no site");
}

}  // namespace runcell::fuzz
