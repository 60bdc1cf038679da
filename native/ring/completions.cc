#include "ring/completions.h"

namespace ringlane {

size_t Completions::Post(Completion kind, uint32_t link, Numbers numbers, std::string_view bytes) {
  const size_t prefix = numbers.size() * sizeof(double);
  const size_t taken = std::min<size_t>(bytes.size(), ring_.max_payload() - prefix);
  uint8_t* payload = has_backlog() ? nullptr : ring_.Append(uint32_t(kind), link, prefix + taken);
  if (!payload) {
    backlog_.push_back({kind, link, std::vector<uint8_t>(prefix + taken)});
    backlog_bytes_[link] += backlog_.back().cost();
    payload = backlog_.back().payload.data();
  }
  if (prefix) memcpy(payload, numbers.begin(), prefix);
  if (taken) memcpy(payload + prefix, bytes.data(), taken);
  return taken;
}

void Completions::PostData(uint32_t link, std::string_view bytes) {
  if (uint8_t* more =
          has_backlog() ? nullptr : ring_.Extend(uint32_t(Completion::Data), link, bytes.size())) {
    memcpy(more, bytes.data(), bytes.size());
    return;
  }
  while (!bytes.empty()) bytes.remove_prefix(Post(Completion::Data, link, {}, bytes));
}

bool Completions::MoveBacklog() {
  bool moved = false;
  for (; has_backlog(); backlog_.pop_front(), moved = true) {
    const Record& record = backlog_.front();
    uint8_t* payload = ring_.Append(uint32_t(record.kind), record.link, record.payload.size());
    if (!payload) break;
    std::copy(record.payload.begin(), record.payload.end(), payload);
    if ((backlog_bytes_[record.link] -= record.cost()) == 0) backlog_bytes_.erase(record.link);
  }
  return moved;
}

size_t Completions::backlog_bytes(uint32_t link) const {
  if (!has_backlog()) return 0;
  const auto found = backlog_bytes_.find(link);
  return found == backlog_bytes_.end() ? 0 : found->second;
}

}  // namespace ringlane
