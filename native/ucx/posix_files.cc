#include "ucx/posix_files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "base/posix.h"

namespace ringlane {

std::string PosixFiles::Describe() const {
  const uint32_t count = own_.size();
  std::string bytes(reinterpret_cast<const char*>(&count), sizeof count);
  for (const File& file : own_) bytes.append(reinterpret_cast<const char*>(&file), sizeof file);
  return bytes;
}

std::string_view PosixFiles::Expect(std::string_view bytes) {
  const auto take = [&bytes](auto& value) {
    if (bytes.size() <= sizeof value) throw std::length_error("the peer's UCX address is cut short");
    memcpy(&value, bytes.data(), sizeof value);
    bytes.remove_prefix(sizeof value);
  };
  uint32_t count;
  for (take(count); count > 0; count--) take(remote_.emplace_back());
  return bytes;
}

int PosixFiles::Open(const char* path, int flags, mode_t mode) {
  unsigned pid, number;
  if (!current_ || sscanf(path, "/proc/%u/fd/%u", &pid, &number) != 2) {
    return Record(open(path, flags, mode), flags);
  }
  // O_PATH holds on to the file without opening it, so it cannot be swapped between the check and the use.
  const Fd file(open(path, O_PATH | O_CLOEXEC));
  if (file.get() < 0) return -1;
  if (current_->Expects(file.get())) {
    return open(("/proc/self/fd/" + std::to_string(file.get())).c_str(), flags, mode);
  }
  errno = ESTALE;
  return -1;
}

int PosixFiles::OpenShared(const char* name, int flags, mode_t mode) {
  return Record(shm_open(name, flags, mode), flags);
}

int PosixFiles::Record(int fd, int flags) {
  struct stat status;
  if (current_ && fd >= 0 && (flags & O_CREAT) && fstat(fd, &status) == 0) {
    current_->own_.push_back({status.st_dev, status.st_ino});
  }
  return fd;
}

bool PosixFiles::Expects(int fd) const {
  struct stat status;
  return fstat(fd, &status) == 0 && std::any_of(remote_.begin(), remote_.end(), [&](const File& file) {
           return file.device == status.st_dev && file.inode == status.st_ino;
         });
}

}  // namespace ringlane
