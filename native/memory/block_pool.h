// Blocks for the frames that wait to leave, kept for reuse so that a busy link does not call malloc.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace ringlane {

class BlockPool {
 public:
  static constexpr size_t kBlockBytes = 64 * 1024;
  using Block = std::unique_ptr<uint8_t[]>;

  Block Take() {
    if (free_.empty()) return Block(new uint8_t[kBlockBytes]);
    Block block = std::move(free_.back());
    free_.pop_back();
    return block;
  }

  void Give(Block block) {
    if (free_.size() < kSpareBlocks) free_.push_back(std::move(block));
  }

 private:
  static constexpr size_t kSpareBlocks = 80;
  std::vector<Block> free_;
};

}  // namespace ringlane
