#include "ucx/ucx.h"

#ifdef RINGLANE_UCX

#include "ucx/rendezvous.h"

namespace ringlane {

Announcer::Result Announcer::Announce(Outbox& outbox, std::string& announcement) {
  auto [header, body] = outbox.Front();
  if (outbox.mid_packet() || header.kind != PacketKind::Bulk || body.size() < Rma::kInPlaceBytes)
    return Result::Eager;
  std::shared_ptr<UcxRegistration> registration = rma_.Find(body.data(), body.size());
  std::shared_ptr<Allocation> block;
  if (!registration) {
    if (blocks_ == kMostBlocks) return Result::Full;
    block = rma_.registrar().TakeBlock();
    if (!(registration = rma_.Find(block->data(), body.size()))) {
      rma_.registrar().GiveBlock(std::move(block));
      return Result::Eager;
    }
    body = {static_cast<char*>(memcpy(block->data(), body.data(), body.size())), body.size()};
    sink_.CountCopy(body.size());
    blocks_++;
  }
  const uint64_t offset = reinterpret_cast<const uint8_t*>(body.data()) - registration->start;
  announcement.assign(BytesOf(Announcement{outbox.LendFront(), offset})).append(registration->key);
  unread_.push_back(std::move(block));
  return Result::Announced;
}

bool Announcer::OnRead(uint32_t count, Outbox& outbox) {
  // The count comes by two paths, so an older one may follow a newer.
  for (; int32_t(count - read_) > 0; read_++) {
    if (unread_.empty()) return false;
    blocks_ -= unread_.front() != nullptr;
    rma_.registrar().GiveBlock(std::move(unread_.front()));
    unread_.pop_front();
    outbox.TakeBackLent();
  }
  return true;
}

void Fetcher::OnBytes(std::string_view bytes) {
  if (queue_.empty()) return sink_.Receive(bytes);
  Enqueue({State::Bytes, std::string(bytes)});
}

void Fetcher::OnAnnouncement(std::string_view bytes) {
  Announcement announcement;
  const PacketHeader& header = announcement.part.header;
  if (!Take(bytes, announcement) || header.kind != PacketKind::Bulk || header.slot >= kSlots ||
      header.length == 0 || header.length > kPacketBytes) {
    return sink_.Fail(Ending::Protocol, "it sent a malformed announcement");
  }
  Enqueue({State::Announced, std::string(bytes), announcement});
  on_read_();
}

void Fetcher::Enqueue(Item item) {
  queued_bytes_ += item.bytes.size() + kOverhead;
  queue_.push_back(std::move(item));
  sink_.CheckBacklog(queued_bytes_);
}

void Fetcher::Advance() {
  while (DeliverFirst() || StartNext()) continue;
}

void Fetcher::AfterReads(std::function<void()> then) {
  if (reads_ == 0) return then();
  std::function<void()>& last = queue_[started_ - 1].then;
  last = [earlier = std::move(last), then = std::move(then)] {
    if (earlier) earlier();
    then();
  };
}

bool Fetcher::DeliverFirst() {
  if (queue_.empty()) return false;
  Item& item = queue_.front();
  if (item.state == State::Bytes) {
    sink_.Receive(item.bytes);
  } else {
    // Now, because a packet that has no target starts the wait for one.
    item.begun = item.begun || sink_.BeginFetched(item.announcement.part);
    if (!item.begun || item.state != State::Read) return false;
    const size_t length = item.announcement.part.header.length;
    // Before the sink hears, so that what it acknowledges next includes this.
    delivered_++;
    reads_--;
    if (item.block) {
      sink_.Receive({reinterpret_cast<const char*>(item.block->data()), length});
      rma_.registrar().GiveBlock(std::move(item.block));
    } else {
      sink_.ReceivedInPlace(length);
    }
  }
  if (item.then) item.then();
  queued_bytes_ -= item.bytes.size() + kOverhead;
  queue_.pop_front();
  started_ -= started_ > 0;
  return true;
}

bool Fetcher::StartNext() {
  while (started_ < queue_.size() && queue_[started_].state == State::Bytes) started_++;
  if (started_ == queue_.size() || reads_ == kMostReads) return false;
  Item& item = queue_[started_];
  const BulkPart& part = item.announcement.part;
  const size_t length = part.header.length;
  uint8_t* place = sink_.TargetOf(part);
  // The application learns of a message only when all before it has been delivered.
  if (!place && (sink_.Holding() || (part.offset == 0 && !item.begun))) return false;
  if (!place || !rma_.Find(place, length)) place = (item.block = rma_.registrar().TakeBlock())->data();
  const std::shared_ptr<RemoteKey> key = rma_.Unpack(item.bytes);
  item.state = State::Reading;
  started_++;
  reads_++;
  // The block is held for as long as UCX has the request, which can be longer than this link lasts.
  rma_.Access(Verb::Get, key, item.announcement.offset, place, length, [this, &item, block = item.block] {
    item.state = State::Read;
    on_read_();
  });
  return true;
}

}  // namespace ringlane

#endif
