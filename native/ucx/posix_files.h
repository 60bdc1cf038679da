// Makes sure that UCX maps only the shared memory of the worker that it was told to reach.
//
// UCX names a segment as /proc/PID/fd/N. If the owner gives up on the connection first, N soon stands for
// some other file of that process, and UCX would map it, write to it and crash. So each end tells the other
// which files its segments are, and UCX's attempt to open any other fails.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ringlane {

// The segments of one worker, and of the one worker that it talks to.
class PosixFiles {
 public:
  // While one exists, the segments that UCX makes or opens on this thread belong to `segments`.
  class Scope {
   public:
    explicit Scope(PosixFiles& segments) : outer_(std::exchange(current_, &segments)) {}
    ~Scope() { current_ = outer_; }

   private:
    PosixFiles* const outer_;
  };

  // What the other end must be told.
  std::string Describe() const;
  // Takes the other end's description from the front of `bytes`, and returns the rest.
  std::string_view Expect(std::string_view bytes);

  // UCX's own calls come here: see interpose.cc.
  static int Open(const char* path, int flags, mode_t mode);
  static int OpenShared(const char* name, int flags, mode_t mode);

 private:
  struct File {
    dev_t device;
    ino_t inode;
  };

  static int Record(int fd, int flags);
  bool Expects(int fd) const;

  static inline thread_local PosixFiles* current_ = nullptr;
  std::vector<File> own_, remote_;
};

}  // namespace ringlane
