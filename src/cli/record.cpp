#include "cli/command.h"
#include "cli/size.h"
#include "container/user_namespace.h"
#include "records/store.h"
#include "stage/finding.h"
#include "stage/listing.h"

namespace runcell::cli {
namespace {

using records::Run;

constexpr Flag flags[] = {{"json", "", "", "print it as it is stored"},
                          {"list", "l", "", "show a line for each run, the newest first"}};

// Any value, on one line.
std::string words_of(const Json& value) {
    std::vector<std::string> words;
    for (const Json& item : value.items()) words.push_back(words_of(item));
    for (const Json::Member& member : value.members())
        words.push_back(format("{}={}", member.key, words_of(member.value)));
    if (value.type() != Json::Type::array && value.type() != Json::Type::object)
        return printable(value.text());
    return words.empty() ? "none" : join(words, " ");
}

std::string words_of(const Field& value) {
    return value ? words_of(value.json()) : "unknown";
}

std::string outcome_of(const Field& record) {
    const Field outcome = record["outcome"];
    if (words_of(record["status"]) != "completed") return words_of(record["status"]);
    return outcome["error"] ? format("{}: {}", words_of(outcome["kind"]), words_of(outcome["error"]))
                            : format("{}, status {}", words_of(outcome["kind"]), words_of(outcome["status"]));
}

void show(const Field& record) {
    const auto row = [](std::string_view label, const std::string& text) {
        print(format("{:<18} {}\n", label, text));
    };
    const auto rows = [&](std::string_view label, const Field& value, const auto& describe) {
        if (!value || value.json().items().empty()) return row(label, words_of(value));
        for (const Field& item : value.items()) row(std::exchange(label, ""), describe(item));
    };
    for (const char* key : {"id", "command", "folder", "variables"}) row(key, words_of(record[key]));
    for (const char* key : {"from", "root", "secrets", "hidden"}) {
        if (record[key]) row(key, words_of(record[key]));
    }
    row("outcome", outcome_of(record));
    for (const char* key : {"times", "hashes", "resources"}) {
        for (const auto& [name, value] : record[key].members()) row(name, words_of(value));
    }
    rows("phases", record["phases"], [](const Field& phase) {
        return format("{:<24} {:>9} us", words_of(phase["name"]), words_of(phase["lengthUs"]));
    });
    rows("staged", record["stages"], [](const Field& stage) { return words_of(stage["source"]); });
    const Json changes = record["changes"] ? record["changes"].json() : Json();
    row("changes", stage::summarize(changes));
    if (changes.find("files") != nullptr) {
        for (const Field& file : Field(changes)["files"].items())
            row("", format("{:<9} {}", words_of(file["change"]), words_of(file["path"])));
    }
    for (const char* key : {"reached", "refused"}) {
        rows(key, record[key], [](const Field& place) {
            return format("{} {}", words_of(place["kind"]), words_of(place["destination"]));
        });
    }
    for (const auto& [key, observed] : record["isolation"]["observed"].members()) {
        const Field asked = record["isolation"]["asked"][key];
        if (asked) row(key, "asked:    " + words_of(asked));
        row(asked ? "" : key, "observed: " + words_of(observed));
    }
}

// The changes that are neither applied nor dropped. Null if the stage cannot be read.
Json count_pending(const Run& run) try {
    const std::vector<stage::Stage> stages = stage::open_stages(run);
    return stage::changes_in(stages).size();
} catch (const std::runtime_error&) {
    return {};
}

void list(const std::vector<Run>& runs, bool json) {
    container::become_own_root();  // A workload can leave files that their owner may not read.
    const std::set<std::string> continued = stage::continued_among(runs);
    Json all = Json::array();
    for (const Run& run : runs) {
        Json document = run.record();
        const bool is_continued = continued.contains(run.name());
        const std::uint64_t size = run.bytes_on_disk();
        document["name"] = run.name();
        document["continued"] = is_continued;
        document["pending"] = is_continued ? 0 : count_pending(run);
        document["sizeBytes"] = size;
        const Field record(document);
        if (!json)
            print(format("{:<30} {:<33} {:<20} {:>13} {:>9}  {}  {}\n", words_of(record["times"]["began"]),
                         printable(run.name()), outcome_of(record),
                         is_continued ? "continued" : words_of(record["pending"]) + " pending",
                         format_size(size), words_of(record["folder"]), words_of(record["command"])));
        if (json) all.push_back(std::move(document));
    }
    if (json) print(all.pretty());
}

int record(const Invocation& call) {
    const std::string& records = call.settings.records;
    const bool has_id = !call.arguments.operands().empty(), json = call.arguments.on("json");
    std::vector<Run> runs = Run::all(records);
    if (call.arguments.on("list")) {
        if (has_id) fail("--list takes no id");
        list(runs, json);
        return 0;
    }
    const std::optional<Run> run = has_id         ? Run::find(records, call.id())
                                   : runs.empty() ? std::nullopt
                                                  : std::optional(std::move(runs.front()));
    if (!run) fail("there is no such record in {}", records);
    const Json document = run->record();
    json ? print(document.pretty()) : show(Field(document));
    return 0;
}

}  // namespace

constexpr Command record_command{
    "record", "[ID]", "show the record of a run, by default the latest", record, flags, 0, 1};

}  // namespace runcell::cli
