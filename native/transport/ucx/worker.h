// One UCX worker: its requests, the links that receive through it, and whether it is armed.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "transport/shm/segments.h"
#include "transport/ucx/library.h"
#include "transport/ucx/ucx.h"

namespace ringlane {

class Endpoint;
class Worker;

// In front of every active message. UCX promises no order, so the receiver checks it.
struct PieceHeader {
  uint32_t link;
  uint32_t sequence;
};

// A send's storage. It can outlive its endpoint, so the worker owns it.
struct Request {
  Worker* worker;
  Endpoint* endpoint;
  PieceHeader header;
  std::unique_ptr<char[]> memory;
  // What UCX is given: it keeps its own state in the bytes before this pointer.
  void* handle;
};

struct WorkerSet {
  Poller& poller;
  std::vector<Worker*> unarmed{};
  size_t pending_sends = 0;
};

class Worker final : Pollable {
 public:
  static constexpr unsigned kMessageId = 0;

  Worker(WorkerSet& set, UcxContext context, bool shared);
  ~Worker();

  ucp_worker_h handle() const { return worker_.get(); }
  bool shared() const { return shared_; }
  Segments& segments() { return segments_; }
  std::string Address() const;
  void Join(uint32_t link, Endpoint* endpoint) { endpoints_[link] = endpoint; }
  void Leave(uint32_t link) { endpoints_.erase(link); }
  // UCX pairs the endpoints of two workers by the order of their creation, which concurrent handshakes
  // do not keep. So a shared worker serves each remote runtime once; returns false after that.
  bool Claim(const std::string& remote) { return remotes_.insert(remote).second; }
  // This worker, and UCX inside it, remember every runtime that they have served. So once many have gone,
  // new links go to a new worker, and this one ends with its last link.
  bool worn_out() const { return remotes_.size() >= endpoints_.size() + kMostDeparted; }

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
  static constexpr size_t kMostDeparted = 256;

  static ucs_status_t OnMessage(void* self, const void* header, size_t header_bytes, void* data, size_t bytes,
                                const ucp_am_recv_param_t* param);
  void OnReady(uint32_t) override { Wake(); }
  bool ProgressOnce();
  bool Holding() const;

  WorkerSet& set_;
  const UcxContext context_;
  const bool shared_;
  Segments segments_;
  size_t request_bytes_;
  std::vector<std::unique_ptr<Request>> requests_;
  std::vector<Request*> free_, retired_;
  std::unordered_map<uint32_t, Endpoint*> endpoints_;
  std::unordered_set<std::string> remotes_;
  int event_fd_ = -1;
  bool armed_ = true;
  size_t received_ = 0;
  Nanos last_work_ = 0;
  Nanos backoff_ = 0;
  // Last, so that it is destroyed while the requests that it may complete still exist.
  std::unique_ptr<ucp_worker, void (*)(ucp_worker_h)> worker_;
};

}  // namespace ringlane
