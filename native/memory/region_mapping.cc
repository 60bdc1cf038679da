#include "memory/region_mapping.h"

#include <sys/mman.h>

namespace ringlane {

RegionMapping::RegionMapping(ForeignFd file, bool writable)
    : Segment(std::move(file), writable ? Mapping::Write : Mapping::Read, &Quota::allocations),
      writable_(writable),
      source_(this->file()) {
  CloseFile();
}

std::shared_ptr<uint8_t> RegionMapping::MakeView() {
  const std::lock_guard lock(mutex_);
  if (!source_ || !MarkViewed(source_->get())) return nullptr;
  const size_t bytes = WholePages(size());
  const std::shared_ptr<uint8_t> view(
      MapPages(nullptr, bytes, PROT_READ | PROT_WRITE, writable_ ? MAP_SHARED : MAP_PRIVATE, source_->get()),
      [bytes](uint8_t* pages) { munmap(pages, bytes); });
  view_ = view;
  return view;
}

void RegionMapping::Detach() {
  Retire();
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<Fd> source = std::move(source_);
  const std::shared_ptr<uint8_t> view = view_.lock();
  if (source && view && writable_) {
    mmap(view.get(), WholePages(size()), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
         source->get(), 0);
  }
}

}  // namespace ringlane
