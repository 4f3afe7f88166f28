#include "records/receipt.h"

#include <sched.h>

#include "base/file.h"
#include "container/namespaces.h"
#include "fs/stage/tree.h"

namespace runcell::records {
namespace {

using executor::vm::Accelerator;

Json capability_list(std::uint64_t set) {
    Json list = Json::array();
    for (const std::string& name : oci::capability_names()) {
        if ((set & 1) != 0) list.push_back(name);
        set >>= 1;
    }
    return list;
}

Json namespace_list(const oci::Namespaces& namespaces) {
    Json list = Json::array();
    for (const oci::NamespaceKind& kind : oci::namespace_kinds()) {
        if (namespaces.has(kind.flag)) list.push_back(kind.name);
    }
    return list;
}

// An ordinary user may not look into a process that hides itself.
Json unless_hidden(const std::function<Json()>& look) try { return look(); } catch (const SystemError&) {
    return unknown;
}

class Status {
public:
    explicit Status(const Process& process)
        : folder_(format("/proc/{}/", process.pid())), text_('\n' + read_file(folder_ + "status")) {}

    std::string operator[](std::string_view key) const {
        const std::size_t start = text_.find('\t', text_.find(format("\n{}:", key))) + 1;
        return text_.substr(start, text_.find('\n', start) - start);
    }

    Json capabilities() const {
        return capability_list(parse_number<std::uint64_t>((*this)["CapBnd"], 16).value());
    }
    const std::string& folder() const { return folder_; }

private:
    std::string folder_, text_;
};

Json accelerator_of(const Status& monitor) {
    const Fd descriptors = open_folder(monitor.folder() + "fd");
    for (const std::string& number : list_folder(descriptors)) {
        const Fd link = open_if_exists(number, O_PATH | O_NOFOLLOW, descriptors.get());
        if (link && unless_hidden([&] { return fs::target_of(link); }).text() == "anon_inode:kvm-vm")
            return "kvm";
    }
    return read_file(monitor.folder() + "maps").find("memory-backend-memfd") != std::string::npos ? "software"
                                                                                                  : unknown;
}

void observe_vm(Json& seen, const Status& monitor) {
    seen["executor"] = "vm";
    seen["accelerator"] = unless_hidden([&] { return accelerator_of(monitor); });
    seen["monitor"] = Json::object({{"seccomp", monitor["Seccomp"] == "2"},
                                    {"noNewPrivileges", monitor["NoNewPrivs"] == "1"},
                                    {"capabilities", monitor.capabilities()},
                                    {"emptyRoot", unless_hidden([&] {
                                         return list_folder(open_folder(monitor.folder() + "root")).empty();
                                     })}});
}

}  // namespace

Json isolation_asked(const Settings& settings, const oci::Spec& spec) {
    const bool vm = settings.executor == ExecutorKind::vm;
    const std::optional<Accelerator> chosen = settings.vm.accelerator;
    return Json::object({{"executor", vm ? "vm" : "host"},
                         {"accelerator", !vm      ? "none"
                                         : chosen ? name_of(*chosen)
                                                  : "auto"},
                         {"namespaces", namespace_list(spec.namespaces)},
                         {"capabilities", capability_list(spec.process.capabilities.bounding)},
                         {"noNewPrivileges", spec.process.no_new_privileges},
                         {"seccomp", spec.seccomp.has_value()},
                         {"networkPolicy", settings.policy ? settings.policy->to_json() : Json("none")}});
}

Json nothing_observed() {
    Json seen;
    for (const char* key : {"executor", "accelerator", "namespaces", "capabilities", "noNewPrivileges",
                            "seccomp", "networkPolicy"})
        seen[key] = unknown;
    return seen;
}

// A workload's own seccomp filter is loaded only as it starts, and a guest's processes cannot be seen at all.
Json isolation_observed(const executor::Pending& pending, bool shares_kernel) {
    const Process& first = pending.child.process;
    Json seen = nothing_observed();
    seen["namespaces"] = unless_hidden([&] { return namespace_list(container::namespaces_of(first)); });
    if (shares_kernel) {
        const Status process(first);
        seen["executor"] = "host";
        seen["accelerator"] = "none";
        seen["capabilities"] = process.capabilities();
        seen["noNewPrivileges"] = process["NoNewPrivs"] == "1";
    }
    if (pending.monitor) observe_vm(seen, Status(*pending.monitor));
    return seen;
}

}  // namespace runcell::records
