// A peer's region, as this process has mapped it, and the second mapping that user code may ask for.
//
// The second mapping is the region's `view`, and it becomes private when the attachment ends. The owner
// learns that there is one from the file's offset, and leaves that file behind when it closes the region. So
// no attacher has to copy anything, or even be running.
#pragma once

#include <mutex>

#include "memory/segment.h"

namespace ringlane {

// An owner and its peers share one description of a region's file, and nobody reads through it. So its offset
// can tell the owner at once, whatever the peer is doing, that a view shows the file.
inline bool MarkViewed(int file) { return lseek(file, 1, SEEK_SET) == 1; }
inline bool WasViewed(int file) { return lseek(file, 0, SEEK_CUR) != 0; }

class RegionMapping : public Segment {
 public:
  RegionMapping(ForeignFd file, bool writable);

  // Pages that outlive the attachment, and that can be written even if the region cannot. Null if it has
  // ended, or there was no descriptor to spare. Call once, on any thread.
  std::shared_ptr<uint8_t> MakeView();
  // Retires it. The view keeps the file's bytes, and its writes no longer reach them.
  void Detach();

 private:
  const bool writable_;
  std::mutex mutex_;
  std::shared_ptr<Fd> source_;
  std::weak_ptr<uint8_t> view_;
};

}  // namespace ringlane
