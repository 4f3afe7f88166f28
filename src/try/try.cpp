#include "try/try.h"

#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/path.h"
#include "base/units.h"
#include "container/cgroup/layout.h"
#include "container/mount_calls.h"
#include "container/user_namespace.h"
#include "image/store.h"
#include "runtime/create.h"
#include "stage/listing.h"
#include "stage/making.h"
#include "try/config.h"
#include "try/earlier_run.h"
#include "try/git_identity.h"

namespace runcell::trying {
namespace {

// In memory, and seen by no other process, so nothing of it is left however this one ends.
std::string mount_scratch(const std::string& records) {
    records::open_records(records);
    std::string scratch = real_path(records) + "/.scratch";
    make_folders(scratch, 0700);
    check(::unshare(CLONE_NEWNS), "make a mount namespace");
    container::change_propagation(open_file("/", O_PATH), MS_SLAVE | MS_REC);
    check(::mount("scratch", scratch.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, "mode=700"), "mount", scratch);
    return scratch;
}

// The configuration file's rules hold as well. With nothing to reach or to serve, it gets no network to
// police.
void add_network(Settings& settings, const TryOptions& options) {
    net::Policy& policy = settings.policy ? *settings.policy : settings.policy.emplace();
    policy.allow.insert(policy.allow.end(), options.network.allow.begin(), options.network.allow.end());
    policy.deny.insert(policy.deny.end(), options.network.deny.begin(), options.network.deny.end());
    policy.published = options.network.published;
    if (policy.allow.empty() && policy.published.empty() && options.secrets.empty()) settings.policy.reset();
}

// An ordinary user gets a cgroup only from systemd. Without one, a VM's size is as firm a limit.
// Says whether the limits go to a cgroup.
bool arrange_limits(Settings& settings, const TryOptions& options) {
    constexpr std::int64_t smallest_vm = 128 * mebibyte;
    if (!container::is_rootless() || (!options.memory_bytes && !options.cpu_microseconds)) return true;
    const bool fits_vm = settings.executor == ExecutorKind::vm &&
                         options.memory_bytes.value_or(smallest_vm) >= smallest_vm &&
                         options.cpu_microseconds.value_or(0) % TryOptions::cpu_period == 0;
    if (!fits_vm) {
        const std::string session = environment_variable("XDG_RUNTIME_DIR");
        if (!session.empty() && exists(session + "/systemd/private") && cgroup::host_is_pure_v2())
            settings.systemd_cgroup = true;
        return true;
    }
    executor::vm::VmSettings& vm = settings.vm;
    if (options.memory_bytes)
        vm.max_memory_mib = std::min<std::uint64_t>(vm.max_memory_mib, *options.memory_bytes / mebibyte);
    if (options.cpu_microseconds)
        vm.max_cpus = std::min<unsigned>(
            vm.max_cpus, static_cast<unsigned>(*options.cpu_microseconds / TryOptions::cpu_period));
    return false;
}

// As the record has it. Null if the user did not say.
Json root_asked(const TryOptions& options, const std::string& image_id) {
    if (options.root == "/") fail("--rootfs: / holds home folders: leave the flag out for the host's system");
    if (!image_id.empty()) return Json::object({{"image", image_id}});
    return !options.root           ? Json()
           : options.root->empty() ? Json::object()
                                   : Json::object({{"folder", *options.root}});
}

class Attempt {
public:
    Attempt(Settings settings, const TryOptions& options, Preparations preparations)
        : settings_(std::move(settings)),
          options_(options),
          root_choice_(root_asked(options, preparations.image_id)) {
        if (container::is_rootless() && settings_.root == default_state_root)
            settings_.root = settings_.records + "/.state";
        settings_.records_every_run = true;
        add_network(settings_, options);
        root_.homes = Homes::find();
        root_.own_folders = stage::own_folders(settings_);
        identity_.emplace(root_.homes);
        root_.scratch = mount_scratch(settings_.records);
        if (options.from)
            within(options.from->empty() ? "--continue" : "--from", [&] {
                root_choice_ = earlier_.emplace(settings_.records, *options.from).root_for(root_choice_);
            });
        project_ =
            Project::find(options, root_.homes, root_.own_folders, earlier_ ? earlier_->staged_folder() : "");
        choose_concealment();
        choose_root();
        if (preparations.secrets)
            proxy_ = within("--secret", [&] {
                return start_proxy(std::move(*preparations.secrets), options.secrets, *settings_.policy);
            });
    }

    TryResult run() {
        for (const std::string& folder : {root_.path(), root_.extras()}) make_folders(folder, 0755);
        const Json config = make_config({options_, project_, root_, image_.environment, concealed_,
                                         settings_.policy.has_value(), identity_->may_exist(),
                                         arrange_limits(settings_, options_)});
        replace_file("config.json", config.dump(), open_folder(root_.scratch));
        std::vector<std::string> hidden;
        hidden.reserve(concealed_.size());
        for (const std::string& path : concealed_) hidden.push_back(relative_path(path, project_.folder));
        if (!hidden.empty())
            write_all(STDERR_FILENO,
                      format("runcell: hidden from the command: {} (--show GLOB reveals one)\n",
                             printable(stage::first_of(hidden))));

        const runtime::CreateOptions creation{
            .id = options_.id,
            .bundle = root_.scratch,
            .timeout = options_.timeout,
            .ends_with_command = true,
            .secret_proxy = std::move(proxy_.socket),
            .add_to_record = [this](Json& record) { add_to_record(record); },
            .complete_stages = [this](
                                   const records::Run& run,
                                   std::vector<executor::Stage>& stages) { complete_stages(run, stages); }};
        const int status = runtime::run_container(settings_, creation, false);
        return {status, records::Run::find(settings_.records, name_).value().record(), std::move(hidden)};
    }

private:
    // What an earlier run was kept from stays hidden, unless it is shown now.
    void choose_concealment() {
        concealment_ = concealment_for(options_, project_);
        for (const std::string& text : earlier_ ? earlier_->hidden_globs() : std::vector<std::string>()) {
            const Glob glob = Glob::parse(text);
            if (std::ranges::count(concealment_.hide, glob) == 0) concealment_.hide.push_back(glob);
        }
        concealed_ = find_concealed(project_, concealment_);
    }

    void choose_root() {
        if (!Field(root_choice_)) root_choice_ = Json::object();
        const Field choice(root_choice_);
        if (choice["image"]) image_ = image::Store(settings_.records).open(choice["image"].as<std::string>());
        root_.source = choice["folder"].or_else(image_.root);
        if (root_.source.empty())
            root_.toolchains = Toolchains::find(project_, root_.homes, root_.own_folders);
        root_.stages = project_.stages();
        root_.may_overlay = settings_.executor == ExecutorKind::host && !container::is_rootless();
        if (!earlier_) return;
        std::vector<TryMount> mounts = root_.stages;
        mounts.insert(mounts.end(), options_.mounts.begin(), options_.mounts.end());
        earlier_->check_nothing_is_left_behind(mounts);
    }

    void add_to_record(Json& record) {
        std::vector<Json> stages = record["stages"].items();
        for (Json& staged : stages) {
            const std::string source = staged["source"].text();
            const bool is_at_own_path = staged["destination"].text() == source;
            if (is_at_own_path && source == project_.top && source != project_.folder)
                staged["namedFrom"] = project_.folder;
            if (is_at_own_path && project_.outer_repository &&
                source == project_.outer_repository->common_folder)
                staged["repository"] = true;
        }
        record["stages"] = staged_ = stages;
        record["root"] = root_choice_;
        for (const Glob& glob : concealment_.hide) record["hide"].push_back(glob.text());
        for (const auto& [name, host] : options_.secrets)
            record["secrets"].push_back(format("{}@{}:{}", name, host.host, host.port));
        if (earlier_) earlier_->add_to_record(record);
    }

    void complete_stages(const records::Run& run, std::vector<executor::Stage>& stages) {
        name_ = run.name();
        for (std::size_t index = 0; index < stages.size(); ++index) {
            const Field staged(staged_.at(index));
            const auto source = staged["source"].as<std::string>();
            fs::StageFolders& folders = stages[index].folders;
            if (source == project_.top) {
                folders.concealment = concealment_;
                folders.git_index = project_.open_outer_index();
            } else if (!staged["repository"]) {
                folders.concealment = concealment_.for_another_folder();
            }
            if (earlier_)
                earlier_->pass_changes_to(source,
                                          open_folder(std::to_string(index), run.stage_folder().get()));
        }
        const Fd records = open_folder(settings_.records);
        if (auto root = root_.make(records, run, earlier_ ? &earlier_->run() : nullptr))
            stages.push_back(std::move(*root));
        if (earlier_) {
            check(::syncfs(records.get()), "sync what was taken over");
            run.note_resumed();
            earlier_.reset();
        }
        const Fd extras = open_folder(root_.extras());
        if (!options_.secrets.empty()) replace_file(authorities_file, proxy_.authorities, extras, 0644);
        if (identity_->may_exist())
            replace_file(git_configuration_file, identity_->take_as_system_configuration(), extras, 0644);
    }

    Settings settings_;
    const TryOptions& options_;
    Json root_choice_;
    TryRoot root_;
    std::optional<GitIdentity> identity_;
    std::optional<EarlierRun> earlier_;
    Project project_;
    fs::Concealment concealment_;
    std::vector<std::string> concealed_;
    image::Image image_;
    RunningProxy proxy_;
    std::vector<Json> staged_;
    std::string name_;
};

}  // namespace

TryResult run_command(Settings settings, const TryOptions& options, Preparations preparations) {
    return Attempt(std::move(settings), options, std::move(preparations)).run();
}

}  // namespace runcell::trying
