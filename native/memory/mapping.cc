#include "memory/mapping.h"

#include <sys/mman.h>

#include "base/posix.h"

namespace ringlane {
namespace {

uint8_t* Mapped(void* result, const char* call) {
  Checked(result == MAP_FAILED ? -1 : 0, call);
  return static_cast<uint8_t*>(result);
}

void* Zeros(void* place, size_t size, int flags) {
  return mmap(place, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1,
              0);
}

}  // namespace

Mapping::Mapping(void* source, size_t size, std::string key)
    : data_(Mapped(mremap(source, 0, size, MREMAP_MAYMOVE), "mremap")), size_(size), key_(std::move(key)) {}

Mapping::Mapping(size_t size) : data_(Mapped(Zeros(nullptr, size, 0), "mmap")), size_(size) {}

Mapping::~Mapping() { munmap(data_, size_); }

void Mapping::Retire() {
  registration.reset();
  Zeros(data_, size_, MAP_FIXED);
}

void MappingTable::Put(uint32_t link, uint64_t segment, std::shared_ptr<Mapping> mapping) {
  const std::lock_guard lock(mutex_);
  links_[link][segment] = std::move(mapping);
}

std::shared_ptr<Mapping> MappingTable::Take(uint32_t link, uint64_t segment) {
  const std::lock_guard lock(mutex_);
  auto entry = links_[link].extract(segment);
  return entry ? std::move(entry.mapped()) : nullptr;
}

size_t MappingTable::Count(uint32_t link) {
  const std::lock_guard lock(mutex_);
  return links_[link].size();
}

void MappingTable::Drop(uint32_t link) {
  const std::lock_guard lock(mutex_);
  links_.erase(link);
}

}  // namespace ringlane
