// Everything that the engine tells the application, in order. What the ring cannot take waits in a backlog.
#pragma once

#include <deque>
#include <initializer_list>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ring/ring.h"

namespace ringlane {

class Completions {
 public:
  using Numbers = std::initializer_list<double>;

  explicit Completions(RingWriter ring) : ring_(ring) {}

  // One record: the numbers, then as much of the bytes as a record holds. Returns how many that was.
  size_t Post(Completion kind, uint32_t link, Numbers numbers = {}, std::string_view bytes = {});
  // Received frames, in as few records as possible.
  void PostData(uint32_t link, std::string_view bytes);

  bool MoveBacklog();
  bool has_backlog() const { return !backlog_.empty(); }
  size_t backlog_bytes(uint32_t link) const;
  bool Publish() { return ring_.Publish(); }

 private:
  struct Record {
    Completion kind;
    uint32_t link;
    std::vector<uint8_t> payload;
    size_t cost() const { return payload.size() + 64; }
  };

  RingWriter ring_;
  std::deque<Record> backlog_;
  std::unordered_map<uint32_t, size_t> backlog_bytes_;
};

}  // namespace ringlane
