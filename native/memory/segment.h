// The one kind of memory that processes share: a sealed memfd, mapped. Its addresses stay valid for as long
// as the object exists, whatever the other process does.
#pragma once

#include <atomic>
#include <memory>

#include "base/socket.h"

namespace ringlane {

// Keeps files of one kind to a share of the process's descriptors, so that the application never runs short
// for their sake.
class Quota {
 public:
  // For files that are closed as soon as they have been passed, for loans, and for `alloc()` memory.
  static Quota passing, loans, allocations;

  constexpr explicit Quota(unsigned divisor) : divisor_(divisor) {}
  // Null if the share is used up.
  std::shared_ptr<Fd> Keep(Fd file);

 private:
  const unsigned divisor_;
  std::atomic<size_t> kept_{0};
};

// How a peer's file is mapped. With `Private` the pages follow the file until this process writes to them,
// and what it writes reaches nobody else.
enum class Mapping { Read, Write, Private };

class Segment {
 public:
  // Zeroed pages, which exist only once they are touched. Without a quota, or a descriptor to spare, they are
  // private.
  Segment(size_t size, Quota* quota, const char* name = "ringlane");
  // Maps all of a peer's file. Throws unless that is memory which cannot shrink. With a quota, it keeps the
  // file.
  Segment(ForeignFd file, Mapping mapping, Quota* quota);
  Segment(const Segment&) = delete;
  ~Segment();

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }
  // What lets another process map it, or null.
  const std::shared_ptr<Fd>& file() const { return file_; }
  // Whoever gets the file from now on can add no seal, and with `read_only`, can change no byte.
  bool Seal(bool read_only);
  void CloseFile() { file_.reset(); }
  // Gives some pages back. They then read as zeros, in every process.
  void Discard(size_t offset, size_t length);
  // Lets go of the shared pages. Private zeros take their place, so that no pointer dangles.
  void Retire();

  // These two are for a private mapping. Where /proc does not tell, the first says yes.
  bool Written(size_t length) const;
  // Forgets what this process has written, so that the pages follow the file again.
  void Revert(size_t length);

 private:
  uint8_t* data_;
  size_t size_;
  std::shared_ptr<Fd> file_;
  // Whether it counts among the peers' mappings.
  std::atomic<bool> foreign_;
  std::shared_ptr<Fd> page_map_;
};

size_t WholePages(size_t bytes);
// Throws if it fails.
uint8_t* MapPages(void* place, size_t size, int protection, int flags, int fd);

}  // namespace ringlane
