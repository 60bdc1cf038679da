// One endpoint's gets, puts and atomics, in which the peer's CPU takes no part.
#pragma once

#include <unordered_set>

#include "ucx/worker.h"

namespace ringlane {

class Rma {
 public:
  // From this size UCX moves bytes in place, and needs their memory registered. src/net/ucx/library.ts
  // tells it so. Below it, UCX copies them through memory of its own.
  static constexpr size_t kInPlaceBytes = 16 * 1024;

  Rma(WorkerSet& set, Worker& worker, ucp_ep_h endpoint, Sink& sink)
      : set_(set), worker_(worker), endpoint_(endpoint), sink_(sink) {}
  Rma(const Rma&) = delete;
  // No `done` is called after this. The endpoint must be closed by force next, which stops the device.
  ~Rma();

  std::shared_ptr<UcxRegistration> Find(const void* start, size_t length) {
    return worker_.registrar().Find(start, length, sink_);
  }
  Registrar& registrar() { return worker_.registrar(); }
  // Throws if the key is of no use here.
  std::shared_ptr<RemoteKey> Unpack(std::string_view key);
  // See UcxBackend::Access. `done` may be called before this returns, or from a callback of UCX's.
  void Access(Verb verb, const std::shared_ptr<RemoteKey>& remote, uint64_t offset, uint8_t* local,
              size_t length, std::function<void()> done);

 private:
  struct Operation;

  // `start` makes one call to UCX with the parameters that it is given.
  template <typename Start>
  void Issue(const std::shared_ptr<Operation>& operation, Start start);
  static void OnComplete(void* handle, ucs_status_t status, void* request);
  void Finish(Operation& operation, ucs_status_t status);

  WorkerSet& set_;
  Worker& worker_;
  const ucp_ep_h endpoint_;
  Sink& sink_;
  std::unordered_set<Request*> requests_;
};

}  // namespace ringlane
