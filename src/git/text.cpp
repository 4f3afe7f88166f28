#include "git/text.h"

#include <git2.h>

#include "base/shared_library.h"

namespace runcell::git {
namespace {

const SharedLibrary& libgit2() {
    static const SharedLibrary library = [] {
        const SharedLibrary loaded("libgit2.so." LIBGIT2_SOVERSION, "comparing files needs");
        if (FUNCTION_OF(loaded, git_libgit2_init)() < 0) fail("libgit2 cannot be set up");
        return loaded;
    }();
    return library;
}

void check_result(int result, std::string_view action) {
    if (result >= 0) return;
    const git_error* error = FUNCTION_OF(libgit2(), git_error_last)();
    fail("{}: {}", action, error != nullptr ? error->message : "it failed");
}

git_merge_file_input input_of(std::string_view text) {
    return {.version = GIT_MERGE_FILE_INPUT_VERSION, .ptr = text.data(), .size = text.size()};
}

}  // namespace

std::string unified_hunks(std::string_view before, std::string_view after) {
    const auto on_hunk = [](const git_diff_delta*, const git_diff_hunk* hunk, void* text) {
        const std::string_view header(hunk->header, hunk->header_len);
        static_cast<std::string*>(text)->append(header.substr(0, header.find("@@", 2))).append("@@\n");
        return 0;
    };
    const auto on_line = [](const git_diff_delta*, const git_diff_hunk*, const git_diff_line* line,
                            void* text) {
        if (line->origin == ' ' || line->origin == '+' || line->origin == '-')
            *static_cast<std::string*>(text) += line->origin;
        static_cast<std::string*>(text)->append(line->content, line->content_len);
        return 0;
    };
    const git_diff_options options{.version = GIT_DIFF_OPTIONS_VERSION,
                                   .flags = GIT_DIFF_FORCE_TEXT | GIT_DIFF_INDENT_HEURISTIC,
                                   .context_lines = 3};
    static const auto diff_buffers = FUNCTION_OF(libgit2(), git_diff_buffers);
    std::string text;
    check_result(diff_buffers(before.data(), before.size(), nullptr, after.data(), after.size(), nullptr,
                              &options, nullptr, nullptr, on_hunk, on_line, &text),
                 "compare");
    return text;
}

std::optional<std::string> merge(std::string_view base, std::string_view ours, std::string_view theirs) {
    const git_merge_file_input sides[] = {input_of(base), input_of(ours), input_of(theirs)};
    git_merge_file_result result{};
    check_result(FUNCTION_OF(libgit2(), git_merge_file)(&result, &sides[0], &sides[1], &sides[2], nullptr),
                 "merge");
    std::optional<std::string> merged;
    if (result.automergeable != 0) merged.emplace(std::string_view(result.ptr, result.len));
    FUNCTION_OF(libgit2(), git_merge_file_result_free)(&result);
    return merged;
}

}  // namespace runcell::git
