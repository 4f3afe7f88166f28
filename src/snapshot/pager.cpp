#include "snapshot/pager.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "base/background.h"
#include "base/process.h"
#include "container/user_namespace.h"
#include "sandbox/confinement.h"
#include "snapshot/working_set.h"

namespace runcell::snapshot {
namespace {

using std::chrono::steady_clock;
using vmm::kvm::page_size;

constexpr std::chrono::seconds recording_time{1};

void* map(std::size_t size, int protection, int flags, int file) {
    void* start = ::mmap(nullptr, size, protection, flags, file, 0);
    if (start == MAP_FAILED) throw SystemError(errno, "map memory for the pager");
    return start;
}

// The checkpoint's pages, by their offset in the guest's memory.
class Pages {
public:
    explicit Pages(const Image& image) : index_(image.index()), checksums_(image.checksums()) {
        const std::size_t size = index_.checksums_place;
        file_ = {static_cast<const std::byte*>(map(size, PROT_READ, MAP_PRIVATE, image.file().get())), size};
        std::uint64_t pages = 0;
        for (const Extent& extent : index_.extents)
            first_pages_.push_back(std::exchange(pages, pages + extent.size / page_size));
    }

    // False for a page of zeros, which is not copied. The copy is what is checked, since the file may change.
    bool copy(std::uint64_t offset, std::span<std::byte> page) const {
        const auto extent = std::ranges::upper_bound(index_.extents, offset, {}, &Extent::end);
        if (extent == index_.extents.end() || offset < extent->offset) return false;
        const std::uint64_t number =
            first_pages_[extent - index_.extents.begin()] + (offset - extent->offset) / page_size;
        if (checksums_[number] == of_zeros_) return false;
        std::memcpy(page.data(), &file_[index_.memory_place + number * page_size], page_size);
        if (checksum_of(page) != checksums_[number])
            fail("the checkpoint is damaged: the checksum of the page at {:#x} is wrong", offset);
        return true;
    }

private:
    const ImageIndex& index_;
    const std::vector<std::uint64_t>& checksums_;
    std::span<const std::byte> file_;
    std::vector<std::uint64_t> first_pages_;  // Of each extent, among those that are stored.
    const std::uint64_t of_zeros_ = checksum_of_zero_page();
};

class Service {
public:
    Service(const Image& image, const Fd& faults, std::uintptr_t base, std::size_t unit,
            Pager::Counts& counts)
        : pages_(image), working_set_(image), faults_(faults), base_(base), buffer_(unit), counts_(counts) {}

    void run(const Fd& lifeline) {
        std::uint64_t next = 0;
        for (const std::uint64_t page : working_set_.pages()) {
            if (page * page_size < next) continue;
            counts_.prefetched += install(page * page_size, true) ? 1 : 0;
            next = (page * page_size / buffer_.size() + 1) * buffer_.size();
        }
        const auto recording_ends = steady_clock::now() + recording_time;
        while (wait_readable({lifeline.get(), faults_.get()}) == 1) {
            uffd_msg fault{};
            if (::read(faults_.get(), &fault, sizeof fault) != sizeof fault)
                continue;  // It has been served since.
            const std::uint64_t offset = fault.arg.pagefault.address - base_;
            if (!install(offset, (fault.arg.pagefault.flags & UFFD_PAGEFAULT_FLAG_WRITE) != 0)) continue;
            ++counts_.on_demand;
            if (steady_clock::now() < recording_ends) working_set_.add(offset / page_size);
        }
    }

private:
    // False if it was there already.
    bool install(std::uint64_t offset, bool to_write) {
        const std::size_t unit = buffer_.size();
        offset -= offset % unit;
        const bool has_data = load(offset), shares_zeros = !has_data && !to_write;
        const std::byte* source = has_data ? buffer_.data() : zeros_.data();
        uffdio_zeropage zeros{.range = {base_ + offset, unit}};
        uffdio_copy copy{.dst = base_ + offset, .src = reinterpret_cast<std::uintptr_t>(source), .len = unit};
        if ((shares_zeros ? ::ioctl(faults_.get(), UFFDIO_ZEROPAGE, &zeros)
                          : ::ioctl(faults_.get(), UFFDIO_COPY, &copy)) == 0) {
            counts_.bytes += shares_zeros ? 0 : unit;
            return true;
        }
        if (unit != page_size && (errno == ENOMEM || errno == ENOSPC))
            fail("the host has run out of huge pages: raise vm.nr_hugepages");
        if (errno != EEXIST && errno != ESRCH) throw SystemError(errno, "bring in a page of the checkpoint");
        return false;
    }

    // Fills the buffer. False, instead, for a small page of zeros.
    bool load(std::uint64_t offset) {
        if (buffer_.size() == page_size) return pages_.copy(offset, buffer_);
        for (std::size_t at = 0; at < buffer_.size(); at += page_size) {
            if (!pages_.copy(offset + at, std::span(buffer_).subspan(at, page_size)))
                std::memset(&buffer_[at], 0, page_size);
        }
        return true;
    }

    Pages pages_;
    WorkingSet working_set_;
    const Fd& faults_;
    std::uintptr_t base_;
    std::vector<std::byte> buffer_;  // One unit.
    const std::vector<std::byte> zeros_ = std::vector<std::byte>(page_size);
    Pager::Counts& counts_;
};

Fd watch_for_faults(std::span<std::byte> memory) {
    Fd faults(static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK)));
    if (!faults && errno == ENOSYS) fail("this kernel has no userfaultfd: use --memory file");
    if (!faults && errno == EPERM)
        fail(
            "userfaultfd takes CAP_SYS_PTRACE, or vm.unprivileged_userfaultfd=1: grant one, or use --memory "
            "file");
    uffdio_api api{.api = UFFD_API};
    check(::ioctl(check(faults.get(), "make a userfaultfd"), UFFDIO_API, &api), "set up a userfaultfd");
    uffdio_register range{.range = {reinterpret_cast<std::uintptr_t>(memory.data()), memory.size()},
                          .mode = UFFDIO_REGISTER_MODE_MISSING};
    check(::ioctl(faults.get(), UFFDIO_REGISTER, &range), "watch the guest's memory");
    return faults;
}

// By a signal, since the loop's own thread may be the one that waits for a page.
void die_at_end_of(const Fd& pipe) {
    check(::fcntl(pipe.get(), F_SETOWN, ::getpid()), "follow the pager");
    check(::fcntl(pipe.get(), F_SETSIG, SIGKILL), "follow the pager");
    check(::fcntl(pipe.get(), F_SETFL, O_ASYNC), "follow the pager");
}

}  // namespace

Pager::Pager(const Image& image, const vmm::kvm::Mapping& memory, std::size_t unit, const Fd& fault)
    : faults_(watch_for_faults(memory.bytes().first(image.index().memory_mib * mebibyte))),
      counts_(new (map(sizeof(Counts), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1)) Counts{},
              [](Counts* counts) { ::munmap(counts, sizeof *counts); }) {
    Pipe lifeline = make_pipe();
    const std::uint64_t namespaces = container::is_rootless() ? CLONE_NEWUSER | CLONE_NEWNS : 0;
    spawn({namespaces}, Channel(), [&] {
        try {
            Service service(image, faults_, reinterpret_cast<std::uintptr_t>(memory.bytes().data()), unit,
                            *counts_);
            go_into_background("runcell-pager", {faults_.get(), lifeline.write.get(), fault.get()});
            const Fd root = sandbox::confine_pager();
            service.run(lifeline.write);
        } catch (const std::exception& error) {
            write_all(fault.get(), error.what());
        }
        return 0;
    });
    lifeline_ = std::move(lifeline.read);
    die_at_end_of(lifeline_);
}

std::string Pager::summary() const {
    return format("pages brought in: onDemand={} prefetched={} bytesCopied={}", counts_->on_demand.load(),
                  counts_->prefetched.load(), counts_->bytes.load());
}

}  // namespace runcell::snapshot
