#include "executor/vm/templates/cache.h"

#include <sys/file.h>
#include <sys/statfs.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <numeric>

#include "base/digest.h"
#include "base/file.h"
#include "base/kernel.h"
#include "base/log.h"
#include "base/phases.h"
#include "executor/vm/control/guest_link.h"
#include "executor/vm/templates/builder.h"
#include "executor/vm/templates/rehearsal.h"
#include "snapshot/template_image.h"
#include "vmm/kvm/support.h"

namespace runcell::executor::vm {
namespace {

constexpr const char* draft_name = "draft";

// Checking memory would take longer than a start. But any write moves a file's time away from this one.
constexpr timespec seal{1, 0};

// With the boot id in it, a template that a crash left unsynced is never looked for again.
std::string name_for(const VmSettings& settings, const VmSize& size) {
    const std::string facts = current_boot_id() + vmm::kvm::host_identity() + stamp_of("/proc/self/exe") +
                              stamp_of(settings.kernel) + stamp_of(settings.initrd) + vmm::growth_arguments();
    const XXH128_hash_t hash = XXH3_128bits(facts.data(), facts.size());
    const std::uint64_t memory = size.grows ? vmm::boot_memory(size.cpus) : size.ram_bytes();
    return format("{}m-{}c-{:016x}{:016x}", memory / mebibyte, size.cpus, hash.high64, hash.low64);
}

// Another's firmware may not take part, and its template then starts more slowly.
void note_touched_pages(const VmSettings& settings, const VmSize& size, const Fd& file) {
    vmm::kvm::TouchedPages touched;
    try {
        touched = rehearse_start(settings, size, open_file(path_through_proc(file), O_RDONLY));
    } catch (const std::runtime_error& error) {
        return log::warning(format("rehearse a start from the template: {}", error.what()));
    }
    snapshot::tune_template(file, touched);
    const auto pages = [](const Extents& runs) {
        return std::transform_reduce(runs.begin(), runs.end(), std::uint64_t{0}, std::plus(),
                                     std::mem_fn(&Extent::size)) /
               vmm::kvm::page_size;
    };
    log::info(format("a start touches {} pages of the template, and writes {}", pages(touched.all),
                     pages(touched.written)));
}

}  // namespace

Fd TemplateCache::obtain() {
    name_ = name_for(settings_, size_);
    try {
        folder_ = open_private_folder(settings_.cache + "/templates");
        if (Fd existing = open_if_sound()) return existing;

        const Fd lock = open_folder(".", folder_.get());
        lock_file(lock, LOCK_EX, "the templates");
        if (Fd raced = open_if_sound()) return raced;
        return build();
    } catch (const GuestFailed&) {
        throw;
    } catch (const std::exception& error) {
        log::warning(format("booting without a template: {}", error.what()));
        return {};
    }
}

void TemplateCache::discard() const {
    if (folder_) ::unlinkat(folder_.get(), name_.c_str(), 0);
}

Fd TemplateCache::open_if_sound() const try {
    Fd file = open_if_exists(name_, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, folder_.get());
    if (!file) return {};
    const struct stat status = status_of(file);
    if (status.st_uid != ::geteuid() || status.st_mode != (S_IFREG | 0400)) fail("it is not private");
    if (status.st_mtim.tv_sec != seal.tv_sec || status.st_mtim.tv_nsec != seal.tv_nsec)
        fail("it has been written to");
    snapshot::read_template_index(file, size_.ram_bytes());
    return file;
} catch (const std::exception& error) {
    log::info(format("the template {} is unfit: {}", name_, error.what()));
    return {};
}

Fd TemplateCache::build() const {
    ::unlinkat(folder_.get(), draft_name, 0);  // A builder that was killed leaves one.
    try {
        const Fd draft = open_file(draft_name, O_RDWR | O_CREAT | O_EXCL, 0600, folder_.get());
        build_template(settings_, size_, draft);
        note_touched_pages(settings_, size_, draft);
        const timespec times[] = {{0, UTIME_NOW}, seal};
        check(::fchmod(draft.get(), 0400), "seal the template");
        check(::futimens(draft.get(), times), "seal the template");
        check(::renameat(folder_.get(), draft_name, folder_.get(), name_.c_str()), "publish the template");
    } catch (...) {
        ::unlinkat(folder_.get(), draft_name, 0);
        throw;
    }
    evict();
    log::info(format("built the template {}", name_));
    phases::end("build-template");
    return open_file(name_, O_RDONLY, 0, folder_.get());
}

// Those read longest ago go first. A running VM keeps its own, though it has lost its name.
void TemplateCache::evict() const {
    struct Entry {
        std::string name;
        struct stat status;
    };
    std::vector<Entry> entries;
    for (const std::string& name : list_folder(folder_)) {
        Entry entry{name};
        if (::fstatat(folder_.get(), name.c_str(), &entry.status, AT_SYMLINK_NOFOLLOW) == 0)
            entries.push_back(entry);
    }
    std::ranges::sort(entries, std::greater{}, [&](const Entry& entry) {
        return std::tuple(entry.name == name_, entry.status.st_atim.tv_sec, entry.status.st_atim.tv_nsec);
    });
    struct statfs file_system {};
    check(::fstatfs(folder_.get(), &file_system), "examine the cache");
    const std::uint64_t room = std::min(most_bytes, file_system.f_blocks * file_system.f_bsize / 4);
    std::uint64_t bytes = 0;
    for (std::size_t index = 0; index < entries.size(); ++index) {
        bytes += entries[index].status.st_blocks * 512;
        if (index >= most_templates || (index > 0 && bytes > room))
            ::unlinkat(folder_.get(), entries[index].name.c_str(), 0);
    }
}

}  // namespace runcell::executor::vm
