// One UCX worker: its requests, the links that receive through it, and whether it is armed.
//
// Each `ucx-shm` link has a worker of its own. Senders to one worker share a queue, and one that is killed in
// mid-write blocks that queue for good. Idle workers stay armed, so a step costs only as much as its busy
// peers.
//
// A link over UCX's TCP has its own worker too, because UCX can crash on a wire-up request that matches no
// endpoint, as when one end has just given up: see endpoint.h. RDMA links share a worker, because there one
// is costly: see src/net/ucx/shared-worker.ts.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "ucx/posix_files.h"
#include "ucx/registrar.h"

namespace ringlane {

class Endpoint;
class Worker;

// The id of an active message. With Fetched, the header's `sequence` is how many announced packets have been.
enum class Piece : unsigned { Stream, Announcement, Fetched };

// In front of every active message. UCX promises no order, so the receiver checks it.
struct PieceHeader {
  uint32_t link;
  uint32_t sequence;
};

// The storage of one call to UCX. It can outlive its endpoint, so the worker owns it.
struct Request {
  ucp_request_param_t Parameters(ucp_send_nbx_callback_t on_complete);

  Worker* worker;
  Endpoint* endpoint;
  PieceHeader header;
  std::unique_ptr<char[]> memory;
  // What UCX is given: it keeps its own state in the bytes before this pointer.
  void* handle;
  // What a get, a put or an atomic needs until UCX has finished with it.
  std::shared_ptr<void> operation{};
};

struct WorkerSet {
  Poller& poller;
  std::vector<Worker*> unarmed{};
  size_t pending_sends = 0;
};

class Worker final : Pollable {
 public:
  Worker(WorkerSet& set, Registrar& registrar, const UcxRequest& request);
  ~Worker();

  ucp_worker_h handle() const { return worker_.get(); }
  bool shared() const { return shared_; }
  Registrar& registrar() { return registrar_; }
  PosixFiles& files() { return files_; }
  std::string Address() const;
  void Join(uint32_t link, Endpoint* endpoint) { endpoints_[link] = endpoint; }
  void Leave(uint32_t link);
  // Calls the endpoint's Advance during the next progress, outside UCX's callbacks.
  void Schedule(Endpoint* endpoint) { scheduled_.insert(endpoint); }

  Request* TakeRequest();
  // Called from UCX's callback. The request is reused only after UCX has returned.
  void RetireRequest(Request* request) { retired_.push_back(request); }

  // Puts it on the list that each step progresses.
  void Wake();
  bool Progress(Nanos now);
  void Drain();
  bool idle_since(Nanos time) const { return last_work_ < time; }
  bool armed() const { return armed_; }
  UcxHub::Armed Arm(Nanos now);

 private:
  template <Piece kind>
  static ucs_status_t OnMessage(void* self, const void* header, size_t header_bytes, void* data, size_t bytes,
                                const ucp_am_recv_param_t* param);
  void OnReady(uint32_t) override { Wake(); }
  bool ProgressOnce();
  bool Holding() const;

  WorkerSet& set_;
  Registrar& registrar_;
  const bool shared_;
  const bool polled_;
  PosixFiles files_;
  size_t request_bytes_;
  std::vector<std::unique_ptr<Request>> requests_;
  std::vector<Request*> free_, retired_;
  std::unordered_map<uint32_t, Endpoint*> endpoints_;
  std::unordered_set<Endpoint*> scheduled_;
  int event_fd_ = -1;
  bool armed_ = true;
  size_t received_ = 0;
  Nanos last_work_ = 0;
  Nanos backoff_ = 0;
  // Last, so that it is destroyed while the requests that it may complete still exist.
  std::unique_ptr<ucp_worker, void (*)(ucp_worker_h)> worker_;
};

}  // namespace ringlane
