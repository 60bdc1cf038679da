// This process's own view of memory that another shares, which stays valid whatever becomes of UCX or the
// peer.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

namespace ringlane {

class Mapping {
 public:
  // Maps the shared pages at `source` a second time. `key` is what lets another process map them.
  Mapping(void* source, size_t size, std::string key);
  // Only reserves the addresses, for its maker to map over.
  explicit Mapping(size_t size);
  Mapping(const Mapping&) = delete;
  ~Mapping();

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }
  const std::string& key() const { return key_; }
  // Gives the shared pages back. Private zeros take their place, so that no pointer dangles.
  void Retire();

  // In the process that allocated the memory: what keeps the key valid.
  std::shared_ptr<void> registration;

 private:
  uint8_t* const data_;
  const size_t size_;
  const std::string key_;
};

// What an engine has mapped for its links, until the application thread takes it.
class MappingTable {
 public:
  void Put(uint32_t link, uint64_t segment, std::shared_ptr<Mapping> mapping);
  // Null if there is none.
  std::shared_ptr<Mapping> Take(uint32_t link, uint64_t segment);
  size_t Count(uint32_t link);
  void Drop(uint32_t link);

 private:
  std::mutex mutex_;
  std::map<uint32_t, std::map<uint64_t, std::shared_ptr<Mapping>>> links_;
};

}  // namespace ringlane
