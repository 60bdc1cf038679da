#include "ucx/ucx.h"

#ifdef RINGLANE_UCX

#include <sys/epoll.h>

#include <algorithm>
#include <cstring>

#include "ucx/endpoint.h"
#include "ucx/worker.h"

namespace ringlane {
namespace {

constexpr int kCallsPerTurn = 64;
constexpr int kDrainCalls = 4096;
constexpr int kArmAttempts = 3;
// One-shot, because the descriptor stays readable until the worker is next armed.
constexpr uint32_t kEvents = EPOLLIN | EPOLLONESHOT;
// The longest that a message waits at an idle worker which has no wake-up events.
constexpr Nanos kLongestPoll = kMilli;

}  // namespace

ucp_request_param_t Request::Parameters(ucp_send_nbx_callback_t on_complete) {
  ucp_request_param_t params;
  params.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  params.request = handle;
  params.cb.send = on_complete;
  params.user_data = this;
  params.memory_type = UCS_MEMORY_TYPE_HOST;
  return params;
}

Worker::Worker(WorkerSet& set, Registrar& registrar, const UcxRequest& request)
    : set_(set),
      registrar_(registrar),
      shared_(request.worker != 0),
      polled_(request.features & ucx_feature::Polled),
      worker_(nullptr, ucx.ucp_worker_destroy) {
  const ucp_context_h context = registrar_.context().get();
  const PosixFiles::Scope scope(files_);
  ucp_context_attr_t attributes{};
  attributes.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE;
  CheckUcx(ucx.ucp_context_query(context, &attributes), "report its request size");
  request_bytes_ = attributes.request_size;

  ucp_worker_params_t params{};
  params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
  params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
  ucp_worker_h worker;
  CheckUcx(CreateWorker(context, params, &worker), "create a worker");
  worker_.reset(worker);

  ucp_am_handler_param_t handler{};
  handler.field_mask =
      UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
  handler.arg = this;
  for (const auto& [kind, callback] : {std::pair(Piece::Stream, OnMessage<Piece::Stream>),
                                       std::pair(Piece::Announcement, OnMessage<Piece::Announcement>),
                                       std::pair(Piece::Fetched, OnMessage<Piece::Fetched>)}) {
    handler.id = unsigned(kind);
    handler.cb = callback;
    CheckUcx(ucx.ucp_worker_set_am_recv_handler(worker, &handler), "set a message handler");
  }
  if (polled_) return;
  CheckUcx(ucx.ucp_worker_get_efd(worker, &event_fd_), "give an event descriptor");
  // With no events yet: the first endpoint wakes it.
  set_.poller.Add(event_fd_, 0, this);
}

Worker::~Worker() {
  if (!polled_) set_.poller.Remove(event_fd_);
  set_.unarmed.erase(std::remove(set_.unarmed.begin(), set_.unarmed.end(), this), set_.unarmed.end());
}

std::string Worker::Address() const {
  ucp_address_t* address;
  size_t length;
  CheckUcx(ucx.ucp_worker_get_address(handle(), &address, &length), "give a worker's address");
  std::string bytes = files_.Describe().append(reinterpret_cast<const char*>(address), length);
  ucx.ucp_worker_release_address(handle(), address);
  return bytes;
}

void Worker::Leave(uint32_t link) { scheduled_.erase(endpoints_.extract(link).mapped()); }

Request* Worker::TakeRequest() {
  if (free_.empty()) {
    std::unique_ptr<char[]> memory(new char[request_bytes_ + sizeof(void*)]());
    void* handle = memory.get() + request_bytes_;
    requests_.emplace_back(new Request{this, nullptr, {}, std::move(memory), handle});
    return requests_.back().get();
  }
  Request* request = free_.back();
  free_.pop_back();
  return request;
}

template <Piece kind>
ucs_status_t Worker::OnMessage(void* self, const void* header, size_t header_bytes, void* data, size_t bytes,
                               const ucp_am_recv_param_t* param) {
  Worker& worker = *static_cast<Worker*>(self);
  PieceHeader piece;
  if (header_bytes != sizeof piece || (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) return UCS_OK;
  memcpy(&piece, header, sizeof piece);
  worker.received_ += bytes;
  const auto found = worker.endpoints_.find(piece.link);
  if (found != worker.endpoints_.end())
    found->second->Deliver(kind, piece.sequence, {static_cast<char*>(data), bytes});
  return UCS_OK;
}

void Worker::Wake() {
  last_work_ = 0;
  if (std::exchange(armed_, false)) set_.unarmed.push_back(this);
}

bool Worker::ProgressOnce() {
  const PosixFiles::Scope scope(files_);
  const bool worked = ucx.ucp_worker_progress(handle()) > 0 || !retired_.empty() || !scheduled_.empty();
  while (!scheduled_.empty()) scheduled_.extract(scheduled_.begin()).value()->Advance();
  for (Request* request : retired_) request->operation.reset();
  free_.insert(free_.end(), retired_.begin(), retired_.end());
  retired_.clear();
  return worked;
}

// A shared worker cannot wait for one of its links.
bool Worker::Holding() const {
  return !shared_ && !endpoints_.empty() && endpoints_.begin()->second->Holding();
}

bool Worker::Progress(Nanos now) {
  int calls = 0;
  received_ = 0;
  while (calls < kCallsPerTurn && received_ < Backend::kTurnBytes && !Holding() && ProgressOnce()) calls++;
  if (calls > 0) backoff_ = 0;
  if (calls > 0 || last_work_ == 0) last_work_ = now;
  return calls > 0;
}

void Worker::Drain() {
  for (int calls = 0; calls < kDrainCalls && ProgressOnce();) calls++;
  Wake();
}

UcxHub::Armed Worker::Arm(Nanos now) {
  last_work_ = now;
  // The engine's timer for the hold covers this worker.
  if (Holding()) return {};
  for (int attempt = 0; attempt < (polled_ ? 1 : kArmAttempts); attempt++) {
    const bool armed = !polled_ && ucx.ucp_worker_arm(handle()) == UCS_OK;
    // Even after a success: a verbs device reports only what completes once it is armed, and UCX does not
    // look for what came just before.
    if (Progress(now)) return {true};
    if (armed) {
      set_.poller.Change(event_fd_, kEvents, this);
      armed_ = true;
      return {};
    }
  }
  backoff_ = std::clamp(2 * backoff_, Hub::kFirstBackoff, polled_ ? kLongestPoll : Hub::kLongestBackoff);
  return {false, backoff_};
}

}  // namespace ringlane

#endif
