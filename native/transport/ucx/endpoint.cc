#include "transport/ucx/ucx.h"

#ifdef RINGLANE_UCX

#include "transport/ucx/endpoint.h"

namespace ringlane {
namespace {

constexpr size_t kMostOvertakers = 4096;

}  // namespace

Endpoint::Endpoint(WorkerSet& set, std::shared_ptr<Worker> worker, uint32_t link, size_t piece_bytes,
                   Sink& sink)
    : set_(set), worker_(std::move(worker)), link_(link), piece_bytes_(piece_bytes), sink_(sink) {
  worker_->Join(link_, this);
}

Endpoint::~Endpoint() {
  worker_->Leave(link_);
  if (pending_) {
    request_->endpoint = nullptr;
    set_.pending_sends--;
  } else if (request_) {
    worker_->RetireRequest(request_);
  }
  // A worker of the link's own takes the endpoint with it. That, like forcing, cancels a pending send. It
  // loses nothing: a clean close waits for the peer's acknowledgement before it comes here.
  if (!endpoint_ || !worker_->shared()) return;
  ucp_request_param_t params{};
  params.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
  params.flags = UCP_EP_CLOSE_FLAG_FORCE;
  void* closing = ucx.ucp_ep_close_nbx(endpoint_, &params);
  worker_->Drain();
  if (UCS_PTR_IS_PTR(closing)) ucx.ucp_request_free(closing);
}

std::string Endpoint::Connect(std::string_view address, uint32_t remote_link) {
  const Segments::Scope scope(worker_->segments());
  remote_link_ = remote_link;
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER;
  params.address = reinterpret_cast<const ucp_address_t*>(worker_->segments().Expect(address).data());
  params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
  params.err_handler = {OnError, this};
  CheckUcx(ucx.ucp_ep_create(worker_->handle(), &params, &endpoint_), "reach the peer");
  worker_->Wake();
  return CapturePrint([this](FILE* stream) { ucx.ucp_ep_print_info(endpoint_, stream); });
}

void Endpoint::Drain() {
  if (endpoint_) worker_->Drain();
}

bool Endpoint::Send(Outbox& outbox) {
  if (pending_) return false;
  const Segments::Scope scope(worker_->segments());
  outbox.Consume(std::exchange(unconsumed_, 0));
  for (size_t total = 0; total < kTurnBytes && !outbox.empty();) {
    iovec spans[2];
    outbox.Peek(spans, 1);
    const size_t bytes = std::min(spans[0].iov_len, piece_bytes_);
    if (!request_) request_ = worker_->TakeRequest();
    request_->endpoint = this;
    request_->header = {remote_link_, sent_++};

    ucp_request_param_t params;
    params.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FIELD_CALLBACK |
                          UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_FLAGS |
                          UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    params.request = request_->handle;
    params.cb.send = OnSent;
    params.user_data = request_;
    params.flags = UCP_AM_SEND_FLAG_EAGER;
    params.memory_type = UCS_MEMORY_TYPE_HOST;
    worker_->Wake();
    void* result = ucx.ucp_am_send_nbx(endpoint_, Worker::kMessageId, &request_->header, sizeof(PieceHeader),
                                       spans[0].iov_base, bytes, &params);
    if (UCS_PTR_IS_ERR(result)) {
      Fail(UCS_PTR_STATUS(result));
      return false;
    }
    if (result) {
      pending_ = true;
      set_.pending_sends++;
      unconsumed_ = bytes;
      return false;
    }
    outbox.Consume(bytes);
    total += bytes;
  }
  return true;
}

void Endpoint::OnSent(void*, ucs_status_t status, void* data) {
  Request* request = static_cast<Request*>(data);
  request->worker->RetireRequest(request);
  Endpoint* self = request->endpoint;
  if (!self) return;
  self->request_ = nullptr;
  self->pending_ = false;
  self->set_.pending_sends--;
  if (status == UCS_OK) {
    self->sink_.Writable();
  } else {
    self->Fail(status);
  }
}

void Endpoint::Deliver(uint32_t sequence, std::string_view bytes) noexcept {
  try {
    if (sequence != received_) {
      if (overtakers_.size() == kMostOvertakers) return sink_.Fail(Ending::Protocol, "UCX lost a message");
      overtakers_.emplace(sequence, bytes);
      return;
    }
    sink_.Receive(bytes);
    while (auto next = overtakers_.extract(++received_)) sink_.Receive(next.mapped());
  } catch (const std::exception& error) {
    sink_.Fail(Ending::Failed, error.what());
  }
}

void Endpoint::OnError(void* self, ucp_ep_h, ucs_status_t status) {
  static_cast<Endpoint*>(self)->Fail(status);
}

void Endpoint::Fail(ucs_status_t status) {
  sink_.Fail(Ending::Disconnected, std::string("UCX: ") + ucx.ucs_status_string(status));
}

}  // namespace ringlane

#endif
