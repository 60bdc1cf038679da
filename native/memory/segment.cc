#include "memory/segment.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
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

uint8_t* MapPages(void* place, size_t size, int protection, int flags, int fd) {
  void* data = mmap(place, size, protection, flags | MAP_NORESERVE, fd, 0);
  Checked(data == MAP_FAILED ? -1 : 0, "mmap");
  return static_cast<uint8_t*>(data);
}

std::shared_ptr<Fd> MakeFile(size_t size, Quota& quota) {
  Fd file(memfd_create("ringlane", MFD_CLOEXEC | MFD_ALLOW_SEALING));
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

Segment::Segment(size_t size, Quota* quota)
    : size_(size), file_(quota ? MakeFile(size, *quota) : nullptr), foreign_(false) {
  data_ = MapPages(nullptr, WholePages(size_), PROT_READ | PROT_WRITE,
                   file_ ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file_ ? file_->get() : -1);
}

Segment::Segment(ForeignFd file, bool writable, Quota* quota)
    : size_(CheckedSize(file.get())), foreign_(true) {
  data_ =
      MapPages(nullptr, WholePages(size_), PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, file.get());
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

}  // namespace ringlane
