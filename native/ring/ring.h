// The engine's ends of the two rings. src/engine/ring-writer.ts and reader.ts are the other ends.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>

#include "protocol/layout.h"

namespace ringlane {

using Counter = std::atomic<uint32_t>;

inline uint32_t RecordBytes(uint32_t payload) { return kRecordHeaderBytes + ((payload + 7) & ~7u); }

class RingReader {
 public:
  RingReader(uint8_t* bytes, uint32_t size, Counter& tail, Counter& head)
      : bytes_(bytes), size_(size), tail_(tail), head_(head), position_(head.load()) {}

  // Visits what was published when the call began. Returns whether there was anything.
  template <typename Visit>
  bool Drain(Visit visit) {
    // Pairs with RingWriter.publish in TypeScript: the records below the tail are whole.
    const uint32_t tail = tail_.load();
    if (tail == position_) return false;
    while (position_ != tail) {
      const uint32_t offset = position_ & (size_ - 1);
      uint32_t header[2];
      memcpy(header, bytes_ + offset, sizeof header);
      const uint32_t kind = header[0] >> 24, length = header[0] & 0xffffff;
      position_ += kind == 0 ? size_ - offset : RecordBytes(length);
      if (kind != 0) visit(kind, header[1], bytes_ + offset + kRecordHeaderBytes, length);
    }
    // Pairs with the writer's load of the head. It frees the space, and says that the commands took effect.
    head_.store(position_, std::memory_order_release);
    return true;
  }

 private:
  uint8_t* const bytes_;
  const uint32_t size_;
  Counter& tail_;
  Counter& head_;
  uint32_t position_;
};

class RingWriter {
 public:
  RingWriter(uint8_t* bytes, uint32_t size, Counter& tail, Counter& head)
      : bytes_(bytes),
        size_(size),
        tail_(tail),
        head_(head),
        position_(tail.load()),
        known_head_(position_) {}

  uint32_t max_payload() const { return std::min(size_ / 4, kMaxRecordBytes) - kRecordHeaderBytes; }

  // Starts a record, and returns where its payload goes, or null if the ring is full.
  uint8_t* Append(uint32_t kind, uint32_t link, uint32_t length) {
    const uint32_t bytes = RecordBytes(length), offset = position_ & (size_ - 1);
    const uint32_t skip = offset + bytes > size_ ? size_ - offset : 0;
    if (!HasRoom(skip + bytes)) return nullptr;
    if (skip) memset(bytes_ + offset, 0, kRecordHeaderBytes);
    last_ = reinterpret_cast<uint32_t*>(bytes_ + (skip ? 0 : offset));
    last_[0] = kind << 24 | length;
    last_[1] = link;
    position_ += skip + bytes;
    return reinterpret_cast<uint8_t*>(last_) + kRecordHeaderBytes;
  }

  // Lengthens the newest record, if it is unpublished and of this kind and link. Else returns null.
  uint8_t* Extend(uint32_t kind, uint32_t link, uint32_t more) {
    if (!last_ || last_[0] >> 24 != kind || last_[1] != link) return nullptr;
    const uint32_t length = last_[0] & 0xffffff;
    uint8_t* const start = reinterpret_cast<uint8_t*>(last_);
    if (length + more > max_payload() || start - bytes_ + RecordBytes(length + more) > size_) return nullptr;
    const uint32_t growth = RecordBytes(length + more) - RecordBytes(length);
    if (!HasRoom(growth)) return nullptr;
    position_ += growth;
    last_[0] += more;
    return start + kRecordHeaderBytes + length;
  }

  bool Publish() {
    if (!last_) return false;
    last_ = nullptr;
    // Sequentially consistent: the caller's look at the reader's sleep word must not pass this store.
    tail_.store(position_);
    return true;
  }

 private:
  bool HasRoom(uint32_t bytes) {
    if (position_ - known_head_ + bytes <= size_) return true;
    // Pairs with RingReader.release in TypeScript: it has finished with the bytes below the head.
    known_head_ = head_.load();
    return position_ - known_head_ + bytes <= size_;
  }

  uint8_t* const bytes_;
  const uint32_t size_;
  Counter& tail_;
  Counter& head_;
  uint32_t position_;
  uint32_t known_head_;
  uint32_t* last_ = nullptr;
};

}  // namespace ringlane
