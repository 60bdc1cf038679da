#include "memory/segment.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <mutex>
#include <stdexcept>

namespace ringlane {
namespace {

// Linux has had F_SEAL_FUTURE_WRITE since 5.1, and glibc only since 2.30.
constexpr int kSealFutureWrite = 0x10;
// Together these keep peers from using up the process's mappings or its addresses.
constexpr size_t kMostForeign = 16384;
constexpr size_t kLargestForeign = size_t(1) << 32;

// Each file that is kept takes a mapping too, so the quotas share out no more than this.
constexpr rlim_t kMostShared = 32768;

std::atomic<size_t> foreign_segments = 0;

// One descriptor serves all the private mappings, and goes with the last.
std::shared_ptr<Fd> OpenPageMap() {
  static std::mutex& mutex = *new std::mutex;
  static std::weak_ptr<Fd>& opened = *new std::weak_ptr<Fd>;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Fd> file = opened.lock();
  if (!file || file->get() < 0)
    opened = file = std::make_shared<Fd>(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
  return file;
}

std::shared_ptr<Fd> MakeFile(size_t size, Quota& quota, const char* name) {
  Fd file(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (ftruncate(file.get(), size) != 0 || fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0)
    return nullptr;
  return quota.Keep(std::move(file));
}

// A touch beyond a file's end raises SIGBUS, and so does one of a huge page that the system lacks.
size_t CheckedSize(int fd) {
  if (fd < 0) throw std::runtime_error("a descriptor did not arrive (is ulimit -n too low?)");
  // The seals come first, because only they can be asked of any file without waiting for its server.
  const int seals = fcntl(fd, F_GET_SEALS);
  struct statfs system;
  struct stat status;
  if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstatfs(fd, &system) != 0 || system.f_type != TMPFS_MAGIC ||
      fstat(fd, &status) != 0 || size_t(status.st_size) > kLargestForeign) {
    throw std::runtime_error("the peer passed something other than sealed memory");
  }
  if (foreign_segments >= kMostForeign) throw std::runtime_error("too much of peers' memory is mapped");
  return status.st_size;
}

}  // namespace

Quota Quota::passing(2), Quota::loans(4), Quota::allocations(8);

std::shared_ptr<Fd> Quota::Keep(Fd file) {
  rlimit limit;
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || kept_ >= std::min(limit.rlim_cur, kMostShared) / divisor_)
    return nullptr;
  kept_++;
  return {new Fd(std::move(file)), [this](Fd* kept) {
            delete kept;
            kept_--;
          }};
}

size_t WholePages(size_t bytes) {
  const size_t page = getpagesize();
  return std::max(page, (bytes + page - 1) & -page);
}

uint8_t* MapPages(void* place, size_t size, int protection, int flags, int fd) {
  void* data = mmap(place, size, protection, flags | MAP_NORESERVE, fd, 0);
  Checked(data == MAP_FAILED ? -1 : 0, "mmap");
  return static_cast<uint8_t*>(data);
}

Segment::Segment(size_t size, Quota* quota, const char* name)
    : size_(size), file_(quota ? MakeFile(size, *quota, name) : nullptr), foreign_(false) {
  data_ = MapPages(nullptr, WholePages(size_), PROT_READ | PROT_WRITE,
                   file_ ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file_ ? file_->get() : -1);
}

Segment::Segment(ForeignFd file, Mapping mapping, Quota* quota)
    : size_(CheckedSize(file.get())),
      foreign_(true),
      page_map_(mapping == Mapping::Private ? OpenPageMap() : nullptr) {
  data_ = MapPages(nullptr, WholePages(size_), PROT_READ | (mapping == Mapping::Read ? 0 : PROT_WRITE),
                   mapping == Mapping::Private ? MAP_PRIVATE : MAP_SHARED, file.get());
  foreign_segments++;
  if (quota) file_ = quota->Keep(file.Accept());
}

Segment::~Segment() {
  munmap(data_, WholePages(size_));
  if (foreign_) foreign_segments--;
}

bool Segment::Seal(bool read_only) {
  const int wanted = F_SEAL_SEAL | (read_only ? kSealFutureWrite : 0);
  if (!file_) return false;
  fcntl(file_->get(), F_ADD_SEALS, wanted);
  return (fcntl(file_->get(), F_GET_SEALS) & wanted) == wanted;
}

void Segment::Discard(size_t offset, size_t length) {
  const size_t page = getpagesize(), start = (offset + page - 1) & -page, end = (offset + length) & -page;
  if (start < end) madvise(data_ + start, end - start, MADV_REMOVE);
}

void Segment::Retire() {
  if (foreign_.exchange(false)) foreign_segments--;
  mmap(data_, WholePages(size_), PROT_READ | PROT_WRITE,
       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
}

// The page map has a word for each page. One that was written is in memory or in swap, and is not a file's.
bool Segment::Written(size_t length) const {
  constexpr uint64_t kExists = uint64_t(3) << 62, kFilePage = uint64_t(1) << 61;
  const size_t page = getpagesize(), first = uintptr_t(data_) / page, pages = WholePages(length) / page;
  uint64_t words[512];
  for (size_t at = 0; at < pages; at += std::size(words)) {
    const size_t count = std::min(std::size(words), pages - at), bytes = count * sizeof *words;
    if (pread(page_map_->get(), words, bytes, (first + at) * sizeof *words) != ssize_t(bytes)) return true;
    if (std::any_of(words, words + count,
                    [](uint64_t word) { return (word & kExists) && !(word & kFilePage); }))
      return true;
  }
  return false;
}

void Segment::Revert(size_t length) { Checked(madvise(data_, WholePages(length), MADV_DONTNEED), "madvise"); }

}  // namespace ringlane
