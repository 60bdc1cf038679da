// The UCX backend: a link's byte stream, cut into eager active messages.
#pragma once

#include <map>

#include "transport/ucx/registration.h"
#include "transport/ucx/worker.h"

namespace ringlane {

// A wire-up request that matches no endpoint can crash UCX, in the process that gets it or in its sender.
// So a worker of a link's own makes progress only while the link's endpoint exists.
class Endpoint final : public UcxBackend {
 public:
  Endpoint(WorkerSet& set, std::shared_ptr<Worker> worker, uint32_t link, size_t piece_bytes, Sink& sink);
  ~Endpoint() override;

  std::string Address() override { return worker_->Address(); }
  std::string Connect(std::string_view address, uint32_t remote_link) override;
  std::shared_ptr<Mapping> Map(std::string_view key) override { return MapShared(endpoint_, key); }
  bool Send(Outbox& outbox) override;
  void Resume() override { worker_->Wake(); }
  void Drain() override;

  bool Holding() const { return sink_.Holding(); }
  void Deliver(uint32_t sequence, std::string_view bytes) noexcept;

 private:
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
  std::map<uint32_t, std::string> overtakers_;
};

}  // namespace ringlane
