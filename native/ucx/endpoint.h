// The UCX backend: a link's byte stream, cut into eager active messages. Where the device can read the peer's
// memory, large messages go by rendezvous instead.
//
// The requests come from the worker's own pool. Each active message is one segment of UCX's, 8 KB on RDMA,
// except over `ud` and `srd`, where UCX cuts it to the MTU and joins it again.
//
// Flow control, heartbeats and acknowledgements are ringlane's. UCX has no flow control, its keepalive counts
// a stopped process as alive, and its flush does not mean that the peer has read anything. The socket's
// end-of-file overtakes UCX's data, so a link drains UCX before it reports its end.
#pragma once

#include <map>
#include <optional>

#include "ucx/rendezvous.h"

namespace ringlane {

// A wire-up request that matches no endpoint can crash UCX, in the process that gets it or in its sender.
// So a worker of a link's own makes progress only while the link's endpoint exists.
class Endpoint final : public UcxBackend {
 public:
  Endpoint(WorkerSet& set, std::shared_ptr<Worker> worker, uint32_t link, size_t piece_bytes, Sink& sink);
  ~Endpoint() override;

  std::string Address() override { return worker_->Address(); }
  std::string Connect(std::string_view address, uint32_t remote_link) override;
  void UseRma() override { one_sided_.emplace(*this); }
  std::shared_ptr<Registration> Register(uint8_t* start, size_t size) override;
  std::shared_ptr<RemoteKey> Unpack(std::string_view key) override { return one_sided_->rma.Unpack(key); }
  void Access(Verb verb, const std::shared_ptr<RemoteKey>& remote, uint64_t offset, uint8_t* local,
              size_t length, std::function<void()> done) override {
    one_sided_->rma.Access(verb, remote, offset, local, length, std::move(done));
  }
  void AfterReads(std::function<void()> then) override { one_sided_->fetcher.AfterReads(std::move(then)); }
  uint32_t fetched() const override { return one_sided_->fetcher.delivered(); }
  bool OnFetched(uint32_t count, Outbox& outbox) override {
    return one_sided_->announcer.OnRead(count, outbox);
  }
  bool Send(Outbox& outbox) override;
  void Resume() override;
  void Drain() override;

  // A fetcher does its own waiting.
  bool Holding() const { return !one_sided_ && sink_.Holding(); }
  // Called from UCX's callback.
  void Deliver(Piece kind, uint32_t sequence, std::string_view bytes) noexcept;
  // Called after it, for an endpoint that has asked the worker.
  void Advance() noexcept;

 private:
  struct OneSided {
    explicit OneSided(Endpoint& owner)
        : rma(owner.set_, *owner.worker_, owner.endpoint_, owner.sink_),
          announcer(rma, owner.sink_),
          fetcher(rma, owner.sink_, [&owner] { owner.worker_->Schedule(&owner); }) {}

    Rma rma;
    Announcer announcer;
    Fetcher fetcher;
    // What the peer has been told of `fetched`.
    uint32_t reported = 0;
  };

  // These return false if it is full. `bytes` must stay until the next send.
  bool SendNext(Outbox& outbox, size_t& total);
  bool SendPiece(Piece kind, uint32_t sequence, std::string_view bytes);
  void DeliverInOrder(Piece kind, std::string_view bytes);
  static void OnSent(void* handle, ucs_status_t status, void* request);
  static void OnError(void* self, ucp_ep_h endpoint, ucs_status_t status);
  void Fail(ucs_status_t status);

  WorkerSet& set_;
  const std::shared_ptr<Worker> worker_;
  const uint32_t link_;
  const size_t piece_bytes_;
  Sink& sink_;
  ucp_ep_h endpoint_ = nullptr;
  uint32_t remote_link_ = 0;
  uint32_t sent_ = 0;
  uint32_t received_ = 0;
  // One send at most is with UCX. Sends that complete at once keep reusing the same request.
  Request* request_ = nullptr;
  bool pending_ = false;
  size_t unconsumed_ = 0;
  std::string announcement_;
  std::map<uint32_t, std::pair<Piece, std::string>> overtakers_;
  std::optional<OneSided> one_sided_;
};

}  // namespace ringlane
