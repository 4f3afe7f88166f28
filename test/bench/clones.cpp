#include "test/bench/clones.h"

#include <unistd.h>

#include <algorithm>

#include "base/field.h"
#include "base/file.h"
#include "base/positioned_io.h"
#include "snapshot/image.h"
#include "vmm/kvm/mapping.h"

namespace runcell::bench {
namespace {

using namespace std::chrono_literals;
using snapshot::Image;

constexpr const char* modes[] = {"file", "uffd", "uffd-2m"};
constexpr const char* clone = "clone";

Runtime kvm() {
    return runcell_with({"--accel", "kvm"});
}

// In one trial, and so on the same streams. It is tried again, since the lab hangs a guest now and then.
void run_in_turn(const std::vector<Command>& commands, const std::string& input = {}) {
    Subject subject{.input = input, .recover = [] { kvm().remove(clone); }};
    for (const Command& command : commands) subject.steps.push_back({{command}});
    for (int attempt = 1;; ++attempt) {
        const Json sample = take_sample(subject, 10s);
        if (sample.find("failure") == nullptr) return;
        if (attempt == 3) fail("{}", sample.find("failure")->text());
    }
}

// Returns the bundle, in which the checkpoint is too.
std::string checkpoint_of_idle_guest(const std::string& name, int mib) {
    const char* answering = "read -r word; echo answered; while [ $word = stay ]; do sleep 9; done";
    std::string bundle = make_bundle(name, {"/bin/busybox", "sh", "-c", answering}, with_memory(mib));
    run_in_turn({kvm()({"run", "--detach", "--bundle", bundle, clone}),
                 {"busybox/bin/sleep", "1"},
                 kvm()({"checkpoint", "--image-path", bundle, clone})});
    return bundle;
}

// What the kernel has copied from the mapped image, for a clone that has answered.
std::int64_t bytes_copied_on_write(const std::string& bundle) {
    run_in_turn({kvm()({"restore", "--detach", "--bundle", bundle, "--image-path", bundle, clone}),
                 {"busybox/bin/sleep", "0.1"}},
                "stay\n");
    const Json state = Json::load(format("state-runcell/{}/state.json", clone));
    const auto monitor = Field(state)["helpers"].items().at(0)["pid"].as<pid_t>();
    std::int64_t kib = 0;
    bool in_image = false;
    for (const std::string& line : split(read_file(format("/proc/{}/smaps", monitor)), '\n')) {
        in_image = in_image || line.ends_with(snapshot::image_name);
        if (line.starts_with("Anonymous:") && std::exchange(in_image, false))
            kib += std::stoll(split(line, ' ').at(1));
    }
    kvm().remove(clone);
    return kib * 1024;
}

Subject restoring(const std::string& name, const std::string& bundle, const std::string& mode) {
    Subject subject = printing(kvm(), name, bundle);
    subject.steps[0].commands = {
        kvm()({"restore", "--memory", mode, "--bundle", bundle, "--image-path", bundle, clone})};
    subject.input = "go\n";
    subject.markers[0].text = "answered";
    subject.recover = [] { kvm().remove(clone); };
    subject.count_once = [=] {
        Json counts =
            Json::object({{"imageBytes", status_of(snapshot::Image(bundle).file()).st_blocks * 512}});
        if (mode == "file") counts["bytesCopied"] = bytes_copied_on_write(bundle);
        return counts;
    };
    return subject;
}

}  // namespace

// Each subject has a checkpoint of its own, and so a working set of its own.
std::vector<Subject> restore_group() {
    std::vector<Subject> subjects;
    for (const int mib : {128, 2048}) {
        subjects.push_back(
            printing(kvm(), format("template {}", mib),
                     make_bundle(format("echo{}", mib), {"/bin/echo", "ready"}, with_memory(mib))));
        for (const std::string mode : modes)
            subjects.push_back(restoring(format("{} {}", mode, mib),
                                         checkpoint_of_idle_guest(format("{}{}", mode, mib), mib), mode));
    }
    const std::string bundle = checkpoint_of_idle_guest("unrecorded", 128);
    subjects.push_back(restoring("uffd 128 without prefetch", bundle, "uffd"));
    subjects.back().prepare = [=] { ::unlink(format("{}/{}", bundle, snapshot::working_set_name).c_str()); };
    return subjects;
}

// test/bench/batch has made the root. The program has its library loaded once it has made a file.
std::vector<Subject> python_group() {
    const Command program{
        "/usr/bin/python3", "-uc",
        "import sys; sys.path.append('/job/dist-packages'); import sympy; open('/job/warm', 'w').close()\n"
        "input(); print('answered', sympy.factorint(2027))"};
    Subject from_nothing =
        printing(peer("runc"), "Python under runc", make_bundle("python", program, with_job));
    from_nothing.input = "go\n";
    from_nothing.markers[0].text = "answered";
    std::vector subjects{from_nothing};
    for (const std::string mode : {"file", "uffd"}) {
        const std::string bundle = make_bundle("python-" + mode, program, with_job);
        ::unlink("job/warm");
        run_in_turn(
            {kvm()({"run", "--detach", "--bundle", bundle, clone}),
             {"busybox/bin/busybox", "sh", "-c", "until [ -e job/warm ]; do sleep 0.2; done; sleep 1"},
             kvm()({"checkpoint", "--image-path", bundle, clone})});
        subjects.push_back(
            restoring(mode == "file" ? "Python cloned" : "Python cloned by uffd", bundle, mode));
    }
    return subjects;
}

Json run_negative_control_of_clones() {
    const std::string bundle = checkpoint_of_idle_guest("damaged", 128);
    const auto passes = [&](const char* mode) {
        return take_sample(restoring(mode, bundle, mode), 1s).find("failure") == nullptr;
    };
    for (const char* mode : modes) {
        if (std::ranges::none_of(std::array{mode, mode}, passes))  // Twice, in case of a hang.
            fail("the probe fails in mode {} before anything is damaged", mode);
    }
    const snapshot::Image image(bundle);
    const std::string noise(image.stored_pages() * vmm::kvm::page_size, '\xff');
    write_at(open_file(path_through_proc(image.file()), O_WRONLY), image.index().memory_place,
             std::span(noise));
    snapshot::stamp_as_checked(image.folder(), image.file());
    return Json::object(
        {{"subject", "negative control of clones"},
         {"counts", Json::object({{"probeFailed", std::ranges::none_of(modes, passes) ? 1 : 0}})}});
}

}  // namespace runcell::bench
