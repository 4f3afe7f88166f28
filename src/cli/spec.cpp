#include "base/file.h"
#include "cli/command.h"
#include "oci/example.h"

namespace runcell::cli {
namespace {

constexpr Flag flags[] = {{"bundle", "b", "DIR", "the bundle to write it in (default: the current folder)"},
                          {"rootless", "", "", "write one that this user can run"}};

int spec(const Invocation& call) {
    const Json config = call.arguments.on("rootless") ? oci::rootless_example_config(::geteuid(), ::getegid())
                                                      : oci::example_config();
    const Fd bundle = open_folder(call.arguments.value("bundle", "."));
    if (exists("config.json", bundle.get())) fail("config.json exists: remove it first");
    write_all(open_file("config.json", O_WRONLY | O_CREAT | O_EXCL, 0666, bundle.get()).get(),
              config.pretty());
    return 0;
}

}  // namespace

constexpr Command spec_command{"spec", "", "write a config.json to start from", spec, flags, 0, 0};

}  // namespace runcell::cli
