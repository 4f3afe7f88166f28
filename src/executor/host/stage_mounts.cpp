#include "executor/host/stage_mounts.h"

#include "base/background.h"
#include "base/file.h"
#include "container/mount_calls.h"
#include "executor/descriptor_limit.h"
#include "fs/host_mount.h"
#include "fs/staged.h"

namespace runcell::executor {

StageMounts::StageMounts(const oci::Spec& spec, const Creation& creation) {
    for (Stage& stage : creation.stages) {
        fs::HostMount made = fs::make_host_mount();
        creation.on_helper(spawn({}, Channel(), [&] {
            fs::StageFolders& folders = stage.folders;
            go_into_background("runcell-stage",
                               {made.requests.get(), folders.lower.get(), folders.upper.get(),
                                folders.work.get(), folders.journal.get()});
            ::umask(0);
            fs::Staged files(std::move(folders), claim_descriptors());
            fs::serve_host_mount(std::move(made.requests), files);
            return 0;
        }));
        if (stage.destination == "/") container::attach_mount(made.mount, open_file(spec.root, O_PATH));
        mounts_[stage.destination] = std::move(made.mount);
    }
}

}  // namespace runcell::executor
