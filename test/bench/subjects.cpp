#include "test/bench/subjects.h"

#include <thread>

#include "base/error.h"
#include "base/field.h"
#include "base/file.h"
#include "oci/example.h"
#include "test/bench/clones.h"
#include "vmm/kernel_arguments.h"

namespace runcell::bench {
namespace {

constexpr const char* id = "bench";
constexpr const char* log_file = "log.json";
#ifdef __aarch64__
constexpr const char* small_machine = "virt,gic-version=host,its=off,acpi=off";
#else
constexpr const char* small_machine = "microvm,acpi=off";
#endif

// runc has no `wait`, and runsc's fails if it comes late. So their container's pid is watched, as by an
// engine.
Subject lifecycle(const Runtime& runtime, const std::string& bundle, bool has_wait) {
    const std::string pid_file = absolute_path("pid");
    return {.name = runtime.name + " lifecycle",
            .steps = {{{runtime({"create", "--bundle", bundle, "--pid-file", pid_file, id})}},
                      {{runtime({"start", id})}, "core"},
                      has_wait ? Step{{runtime({"wait", id})}} : Step{.pid_file = pid_file},
                      {{runtime({"delete", id})}, "overall"}},
            .recover = [=] { runtime.remove(id); }};
}

Subject executing(const Runtime& runtime, const std::string& sleeper) {
    run_or_throw(runtime({"run", "--detach", "--bundle", sleeper, runtime.name + "-host"}));
    return {runtime.name + " exec", {{{runtime({"exec", runtime.name + "-host", "/bin/true"})}, "exit"}}};
}

Subject ten_at_once(const Runtime& runtime, const std::string& bundle) {
    Subject subject{runtime.name + " ten at once", {{.metric = "exit"}}};
    for (int copy = 0; copy < 10; ++copy)
        subject.steps[0].commands.push_back(runtime({"run", "--bundle", bundle, format("copy{}", copy)}));
    subject.recover = [=] {
        for (int copy = 0; copy < 10; ++copy) runtime.remove(format("copy{}", copy));
    };
    return subject;
}

// Our kernel and its usual arguments, with peer-init in place of everything that makes a container.
Subject qemu(const std::string& name, const std::string& options, const std::string& arguments) {
    Command command = split(format("{} -nodefaults -no-user-config -no-reboot -display none -serial stdio "
                                   "-kernel firmware/vmlinux {}",
                                   vmm::kvm::arch::emulation.program, options),
                            ' ');
    command.insert(command.end(), {"-append", format("{} {}", vmm::kernel_arguments(), arguments)});
    return {name, {{{command}, "exit"}}, {{"Restarting system"}}};
}

Subject qemu_with_virtiofsd(const std::string& name, const std::string& root, int mib, const std::string& cpu,
                            const std::string& arguments) {
    Subject subject = qemu(
        name,
        format("-M microvm,acpi=off,memory-backend=ram -accel tcg -cpu {} -m {}M "
               "-object memory-backend-memfd,id=ram,size={}M,share=on -global virtio-mmio.force-legacy=false "
               "-chardev socket,id=fs,path=fs.sock -device vhost-user-fs-device,chardev=fs,tag=root",
               cpu, mib, mib),
        "root=root rootfstype=virtiofs rw init=/peer-init " + arguments);
    Command& command = subject.steps[0].commands[0];
    command.insert(command.begin(), {"./with-virtiofsd", root, "fs.sock"});
    return subject;
}

// `try` beside a plain run of the same program: busybox's, and the host's own. test/bench/batch has made the
// project, beside which the records go: on a disk, except in the lab.
std::vector<Subject> tries(const Command& flags) {
    const Runtime runtime = runcell_with(flags);
    const std::string project = real_path("project");
    const auto trying = [&](const std::string& name, const Command& words) {
        Subject subject = running(runtime, name, {});
        subject.steps[0].commands = {
            Runtime{name, runtime({"--records", project + "-records", "try", "--name", id})}(words)};
        subject.folder = project;
        return subject;
    };
    const std::string system = make_bundle("system", {"/usr/bin/true"}, [](Json& config) {
        for (const char* path : {"/usr", "/lib", "/lib64"})
            config["mounts"].push_back(Json::object(
                {{"destination", path}, {"source", path}, {"options", Json::array({"rbind", "ro"})}}));
    });
    return {trying("try", {"true"}), running(runtime, "run of the host's true", system),
            trying("try in busybox", {"--rootfs", absolute_path("busybox"), "/bin/true"}),
            trying("try in an image", {"--image", absolute_path("image"), "/bin/true"}),
            running(runtime, "run", make_bundle("true", {"/bin/true"}))};
}

// test/bench/batch has made the stage, and a working tree with the same changes.
std::vector<Subject> diff_group() {
    const std::string project = real_path("project");
    const auto diffing = [](const std::string& name, const std::string& folder, Command command) {
        command.insert(command.begin(), {"/bin/sh", "-c", R"("$@" >/run/bench/patch)", "sh"});
        return Subject{.name = name, .steps = {{{command}, "exit"}}, .folder = folder};
    };
    return {
        diffing("stage diff", project, runcell_with({"--records", project + "-records"})({"stage", "diff"})),
        diffing("git diff", real_path("edited"), {"git", "diff"})};
}

// Times what happens between the markers that the subject prints, and not the subject's start or end.
void time_parts(Subject& subject, std::initializer_list<std::string> parts) {
    subject.steps[0].metric.clear();
    subject.markers = {{"@begin"}};
    for (const std::string& part : parts) subject.markers.push_back({'@' + part, part});
}

std::vector<Subject> start_group() {
    const Runtime kvm = runcell_with({"--accel", "kvm"}), runc = peer("runc"), crun = peer("crun"),
                  runsc = peer("runsc");
    const std::string plain = make_bundle("true", {"/bin/true"});
    const std::string echo = make_bundle("echo", {"/bin/echo", "ready"});
    const std::string sleeper = make_bundle("sleep", {"/bin/sleep", "1000000"});
    return {running(kvm, "runcell", plain),
            running(runc, "runc", plain),
            running(crun, "crun", plain),
            running(runsc, "runsc", plain),
            printing(kvm, "runcell echo", echo),
            printing(runc, "runc echo", echo),
            lifecycle(kvm, plain, true),
            lifecycle(runc, plain, false),
            lifecycle(runsc, plain, false),
            executing(kvm, sleeper),
            executing(runc, sleeper)};
}

std::vector<Subject> size_group() {
    const Runtime kvm = runcell_with({"--accel", "kvm"});
    const auto sized = [&](const std::string& name, int cpus, int mib) {
        return running(kvm, name, make_bundle(format("{}-cpus", cpus), {"/bin/true"}, with_size(cpus, mib)));
    };
    std::vector subjects{sized("smallest", 1, 128), sized("8 vCPUs, 64 GiB", 8, 64 << 10),
                         sized("64 vCPUs, 256 GiB", 64, 256 << 10)};
    for (const std::string mib : {"256", "1024"}) {
        const std::string bundle = make_bundle("touch-" + mib, {"/touch-memory", mib});
        for (const Runtime& runtime : {kvm, peer("runc")}) {
            Subject& subject =
                subjects.emplace_back(running(runtime, format("{} {} MiB", runtime.name, mib), bundle));
            subject.steps[0].metric.clear();
            subject.times_itself = true;
        }
    }
    return subjects;
}

// The lab has one CPU, so this takes the software accelerator.
// On the wall clock, so on `software` where KVM is only emulated.
std::vector<Subject> parallel_group() {
    std::vector<Subject> subjects;
    for (const std::string cpus : {"0", "0-1"}) {
        const std::string bundle = make_bundle(
            "make-" + cpus, {"/bin/sh", "-c", "cd /job; echo @begin; make -sB -j$(nproc); echo @build"},
            [&](Json& config) {
                with_job(config);
                config["linux"]["resources"]["cpu"]["cpus"] = cpus;
            });
        for (const Runtime& runtime : {runcell_with({}), peer("runc")})
            time_parts(
                subjects.emplace_back(running(runtime, format("{} on {}", runtime.name, cpus), bundle)),
                {"build"});
    }
    return subjects;
}

std::vector<Subject> boot_group() {
    const std::string small = make_bundle("small", {"/bin/true"}, with_memory(128));
    Subject first = running(runcell_with({"--accel", "kvm", "--cache", "empty"}), "runcell first run", small);
    first.prepare = [] { run_or_throw({"rm", "-rf", "empty"}); };
    std::vector<Subject> subjects = {
        running(runcell_with({"--accel", "kvm", "--boot", "cold"}), "runcell cold", small),
        qemu("QEMU", format("-M {} -accel kvm -cpu host -m 128M -initrd peer-initrd", small_machine),
             "rdinit=/peer-init /bin/true"),
        first};
    if (exists("firmware/vmlinux-generic")) {
        replace_file("generic.json",
                     Json::object({{"kernel", absolute_path("firmware/vmlinux-generic")}}).dump(),
                     open_folder("."));
        const Runtime generic =
            runcell_with({"--accel", "kvm", "--boot", "cold", "--config", "generic.json"});
        subjects.push_back(running(generic, "runcell cold generic", small));
    }
    return subjects;
}

std::vector<Subject> load_group() {
    const Runtime kvm = runcell_with({"--accel", "kvm"}), runc = peer("runc");
    const std::string plain = make_bundle("true", {"/bin/true"});
    const std::string filtered = make_bundle("seccomp", {"/bin/true"}, [](Json& config) {
        config["linux"]["seccomp"] = Json::load("seccomp.json");
    });
    return {running(kvm, "runcell seccomp", filtered), running(runc, "runc seccomp", filtered),
            ten_at_once(kvm, plain), ten_at_once(runc, plain)};
}

std::vector<Subject> host_group() {
    const std::string plain = make_bundle("true", {"/bin/true"});
    return {running(runcell_with({"--executor", "host"}), "runcell host", plain),
            running(peer("crun"), "crun", plain), running(peer("runc"), "runc", plain)};
}

std::vector<Subject> software_group() {
    return {running(runcell_with({"--accel", "software"}), "runcell software",
                    make_bundle("small", {"/bin/true"}, with_memory(128))),
            qemu_with_virtiofsd("QEMU with virtiofsd", "busybox", 128, "max", "/bin/true")};
}

Subject qemu_with_tap() {
    Subject subject = qemu("QEMU virtio-net",
                           "-M microvm,acpi=off -accel kvm -cpu host -m 256M -initrd network-initrd "
                           "-global virtio-mmio.force-legacy=false -device virtio-net-device,netdev=tap "
                           "-netdev tap,id=tap,ifname=tap,vhost=off,script=no,downscript=no",
                           "IN_CGROUP=1 rdinit=/peer-init /bin/busybox sh /network-work");
    Command& command = subject.steps[0].commands[0];
    command.insert(command.begin(), {"./nsenter", "--net=/run/netns/theirs"});
    return subject;
}

void join_network(Json& config) {
    config["linux"]["namespaces"] = Json::parse(R"([{"type": "pid"}, {"type": "ipc"}, {"type": "uts"},
        {"type": "mount"}, {"type": "network", "path": "/run/netns/ours"}])");
}

// test/bench/batch has started containerd. The namespace has its veth already, as under Kubernetes.
std::vector<Subject> engine_group() {
    std::vector<Subject> subjects;
    for (const std::string name : {"runcell", "runc"}) {
        const Command command{"./ctr",
                              "run",
                              "--rm",
                              "--runc-binary",
                              absolute_path(name),
                              "--cgroup",
                              "",
                              "--with-ns",
                              "network:/run/netns/ours",
                              "--rootfs",
                              absolute_path("busybox"),
                              name,
                              "/bin/true"};
        subjects.push_back({name + " under containerd", {{{command}, "exit"}}});
    }
    return subjects;
}

std::vector<Subject> baseline_group() {
    const std::string plain = make_bundle("true", {"/bin/true"});
    const std::string sleeper = make_bundle("sleep", {"/bin/sleep", "1000000"});
    const std::string networked = make_bundle("networked", {"/bin/true"}, [](Json& config) {
        join_network(config);
        config["linux"]["resources"]["memory"]["limit"] = 256 << 20;
    });
    std::vector<Subject> subjects;
    for (const auto build : {runcell_with, baseline_with}) {
        const Runtime kvm = build({"--accel", "kvm"});
        const Runtime recording = build({"--accel", "kvm", "--records", absolute_path("records")});
        subjects.insert(subjects.end(),
                        {running(kvm, kvm.name, plain), lifecycle(kvm, plain, true), executing(kvm, sleeper),
                         running(recording, kvm.name + " networked", networked),
                         running(build({"--executor", "host"}), kvm.name + " host", plain)});
    }
    return subjects;
}

// test/bench/batch has made the namespaces, the taps and the server.
std::vector<Subject> network_group() {
    const std::string bundle = make_bundle("network", {"/netspeed", "call", "192.0.2.1"}, [](Json& config) {
        config["root"]["path"] = absolute_path("network");
        join_network(config);
        with_memory(256)(config);
    });
    std::vector<Subject> subjects = {running(runcell_with({"--accel", "kvm"}), "runcell network", bundle),
                                     qemu_with_tap()};
    for (Subject& subject : subjects) time_parts(subject, {"send", "receive", "roundTrips"});
    return subjects;
}

Subject doing_file_work(const std::string& name, bool staged) {
    const std::string bundle = make_bundle(
        staged ? "staged" : "files", {"/bin/sh", "/file-work", staged ? "/staged" : ""}, [&](Json& config) {
            config["root"] = Json::object({{"path", absolute_path("debian")}});
            with_memory(1024)(config);
            if (!staged) return;
            config["mounts"].push_back(Json::object({{"destination", "/staged"},
                                                     {"source", absolute_path("debian")},
                                                     {"options", Json::array({"bind", "staged"})}}));
        });
    return running(runcell_with({"--accel", "software", "--records", "records"}), name, bundle);
}

std::vector<Subject> timing_file_work(std::vector<Subject> subjects) {
    for (Subject& subject : subjects) {
        time_parts(subject, {"untar", "walk", "remove", "git", "write", "read"});
        subject.total = "all";
        subject.prepare = [] {
            run_or_throw({"rm", "-rf", "debian/tree", "debian/written", "records"});
            // The last virtiofsd outlives its QEMU, and holds its socket.
            std::this_thread::sleep_for(std::chrono::seconds(3));
        };
    }
    return subjects;
}

// Here the peer's processor and guest are set up as ours are, so that only the file server differs.
std::vector<Subject> files_group() {
    return timing_file_work(
        {doing_file_work("runcell files", false),
         qemu_with_virtiofsd(
             "virtiofsd files", "debian", 1024, "max,erms=off,la57=off,mpx=off,svm=off",
             "IN_CGROUP=1 noreplace-smp clearcpuid=cx16 init_on_alloc=1 noapictimer /bin/sh /file-work")});
}

// test/bench/batch has made the files, in busybox's root.
std::vector<Subject> small_files_group() {
    const auto working = [](const Runtime& runtime, const std::string& place) {
        const std::string bundle =
            make_bundle(place, {"/filespeed", place == "root" ? "/work" : "/mounted"}, [&](Json& config) {
                config["root"]["readonly"] = false;
                if (place == "root") return;
                config["mounts"].push_back(
                    Json::object({{"destination", "/mounted"},
                                  {"source", absolute_path("busybox/work")},
                                  {"options", Json::array({"bind", place == "stage" ? "staged" : "rw"})}}));
            });
        Subject subject = running(runtime, format("{} {}", runtime.name, place), bundle);
        subject.steps[0].metric.clear();
        subject.times_itself = true;
        return subject;
    };
    const Runtime kvm = runcell_with({"--accel", "kvm", "--records", absolute_path("records")}),
                  runc = peer("runc");
    std::vector subjects{working(kvm, "root"), working(kvm, "bind"), working(kvm, "stage"),
                         working(runc, "root"), working(runc, "bind")};
    if (exists("baseline")) subjects.push_back(working(baseline_with({"--accel", "kvm"}), "bind"));
    return subjects;
}

std::vector<Subject> changes_group() {
    const std::string bundle =
        make_bundle("changes", {"/change-delay", "notice", "/mounted"}, [](Json& config) {
            config["mounts"].push_back(Json::object({{"destination", "/mounted"},
                                                     {"source", absolute_path("changing")},
                                                     {"options", Json::array({"bind"})}}));
        });
    std::vector<Subject> subjects;
    for (const Runtime& runtime : {runcell_with({"--accel", "kvm"}), peer("crun")}) {
        Subject& subject = subjects.emplace_back(running(runtime, runtime.name + " changes", bundle));
        Command& command = subject.steps[0].commands[0];
        command.insert(command.begin(), {"./change-delay", "make", "changing"});
        subject.steps[0].metric.clear();
        subject.times_itself = true;
    }
    return subjects;
}

std::vector<Subject> jobs_group() {
    const std::string bundle = make_bundle("jobs", {"/bin/sh", "/job-work"}, with_job);
    std::vector runtimes{runcell_with({"--accel", "kvm"}), peer("runc")};
    if (exists("baseline")) runtimes.push_back(baseline_with({"--accel", "kvm"}));
    std::vector<Subject> subjects;
    for (const Runtime& runtime : runtimes) {
        Subject& subject = subjects.emplace_back(running(runtime, runtime.name + " jobs", bundle));
        time_parts(subject, {"build", "firstStatus", "statusAgain", "import", "unpack"});
        subject.prepare = [] { run_or_throw({"busybox/bin/busybox", "rm", "-rf", "job/unpacked"}); };
    }
    return subjects;
}

std::vector<Subject> staged_group() {
    return timing_file_work(
        {doing_file_work("staged files", true), doing_file_work("unstaged files", false)});
}

}  // namespace

Command Runtime::operator()(const Command& words) const {
    Command whole = command;
    whole.insert(whole.end(), words.begin(), words.end());
    return whole;
}

void Runtime::remove(const std::string& container) const {
    take_sample({.steps = {{{(*this)({"delete", "--force", container})}}}}, std::chrono::seconds(30));
}

Runtime runcell_with(const Command& flags) {
    const Runtime base{"runcell",
                       {absolute_path("runcell"), "--root", absolute_path("state-runcell"), "--cache",
                        absolute_path("cache"), "--log", absolute_path(log_file), "--log-format", "json"}};
    return {base.name, base(flags)};
}

Runtime baseline_with(const Command& flags) {
    Command command = runcell_with(flags).command;
    command.at(0) = absolute_path("baseline/runcell");
    command.at(2) = absolute_path("state-baseline");
    return {"baseline", command};
}

Runtime peer(const std::string& name) {
    const Runtime base{name, {"./" + name, "--root", absolute_path("state-" + name)}};
    // This runsc knows only version 1 of cgroups.
    return {name, name == "runsc" ? base({"--platform=ptrace", "--network=none", "--ignore-cgroups"})
                                  : base.command};
}

std::string make_bundle(const std::string& name, const Command& args,
                        const std::function<void(Json&)>& edit) {
    Json config = oci::example_config();
    config["ociVersion"] = "1.0.2";  // Older peers refuse a later one.
    config["process"]["args"] = args;
    config["process"]["terminal"] = false;
    config["root"]["path"] = absolute_path("busybox");
    edit(config);
    std::string bundle = absolute_path("bundles/" + name);
    make_folders(bundle, 0755);
    replace_file("config.json", config.pretty(), open_folder(bundle));
    return bundle;
}

Subject running(const Runtime& runtime, const std::string& name, const std::string& bundle) {
    return {.name = name,
            .steps = {{{runtime({"run", "--bundle", bundle, id})}, "exit"}},
            .log = runtime.name == "runcell" ? log_file : "",
            .recover = [=] { runtime.remove(id); }};
}

std::function<void(Json&)> with_memory(int mib) {
    return [mib](Json& config) { config["annotations"]["runcell.memory-mib"] = std::to_string(mib); };
}

std::function<void(Json&)> with_size(int cpus, int mib) {
    return [=](Json& config) {
        with_memory(mib)(config);
        config["annotations"]["runcell.cpus"] = std::to_string(cpus);
    };
}

void with_job(Json& config) {
    config["root"] = Json::object({{"path", absolute_path("debian")}});
    config["mounts"].push_back(Json::object(
        {{"destination", "/job"}, {"source", absolute_path("job")}, {"options", Json::array({"bind"})}}));
}

Subject printing(const Runtime& runtime, const std::string& name, const std::string& bundle) {
    Subject subject = running(runtime, name, bundle);
    subject.steps.front().metric.clear();
    subject.markers = {{"ready", "ready"}};
    return subject;
}

std::vector<Subject> subjects_of(const std::string& group) {
    static constexpr Named<std::vector<Subject> (*)()> groups[] = {{"start", start_group},
                                                                   {"size", size_group},
                                                                   {"parallel", parallel_group},
                                                                   {"boot", boot_group},
                                                                   {"baseline", baseline_group},
                                                                   {"load", load_group},
                                                                   {"host", host_group},
                                                                   {"software", software_group},
                                                                   {"files", files_group},
                                                                   {"small-files", small_files_group},
                                                                   {"changes", changes_group},
                                                                   {"jobs", jobs_group},
                                                                   {"network", network_group},
                                                                   {"staged", staged_group},
                                                                   {"diff", diff_group},
                                                                   {"restore", restore_group},
                                                                   {"python", python_group},
                                                                   {"engine", engine_group},
                                                                   {"try",
                                                                    [] {
                                                                        return tries({"--accel", "kvm"});
                                                                    }},
                                                                   {"try-host", [] {
                                                                        return tries({"--executor", "host"});
                                                                    }}};
    return Field(Json(group)).one_of(groups, "group")();
}

}  // namespace runcell::bench
