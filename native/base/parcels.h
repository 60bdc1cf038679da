// What one thread leaves for the other, by link and number. What nobody takes goes with the engine, so a
// thread that ends at any moment leaks nothing.
//
// Every descriptor of the addon belongs either to a handle or to these.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

namespace ringlane {

class Parcels {
 public:
  void Put(uint32_t link, uint64_t number, std::shared_ptr<void> parcel) {
    const std::lock_guard lock(mutex_);
    links_[link][number] = std::move(parcel);
  }

  // Null if there is none.
  template <typename T>
  std::shared_ptr<T> Take(uint32_t link, uint64_t number) {
    const std::lock_guard lock(mutex_);
    auto& parcels = links_[link];
    const auto entry = parcels.extract(number);
    if (parcels.empty()) links_.erase(link);
    return entry ? std::static_pointer_cast<T>(entry.mapped()) : nullptr;
  }

  size_t Count(uint32_t link) {
    const std::lock_guard lock(mutex_);
    return links_.count(link) ? links_[link].size() : 0;
  }

  void Drop(uint32_t link) {
    const std::lock_guard lock(mutex_);
    links_.erase(link);
  }

  void Clear() {
    const std::lock_guard lock(mutex_);
    links_.clear();
  }

 private:
  std::mutex mutex_;
  std::map<uint32_t, std::map<uint64_t, std::shared_ptr<void>>> links_;
};

}  // namespace ringlane
