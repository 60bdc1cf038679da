#include "memory/mapping.h"

#include <sys/mman.h>

#include "engine/posix.h"

namespace ringlane {
namespace {

uint8_t* Alias(void* source, size_t size) {
  void* alias = mremap(source, 0, size, MREMAP_MAYMOVE);
  Checked(alias == MAP_FAILED ? -1 : 0, "mremap");
  return static_cast<uint8_t*>(alias);
}

}  // namespace

Mapping::Mapping(void* source, size_t size, std::string key)
    : data_(Alias(source, size)), size_(size), key_(std::move(key)) {}

Mapping::~Mapping() { munmap(data_, size_); }

void Mapping::Retire() {
  registration.reset();
  mmap(data_, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
}

void MappingTable::Put(uint32_t link, uint32_t segment, std::shared_ptr<Mapping> mapping) {
  const std::lock_guard lock(mutex_);
  links_[link][segment] = std::move(mapping);
}

std::shared_ptr<Mapping> MappingTable::Take(uint32_t link, uint32_t segment) {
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
