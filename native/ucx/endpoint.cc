#include "ucx/ucx.h"

#ifdef RINGLANE_UCX

#include "ucx/endpoint.h"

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
  const bool device_may_be_busy = one_sided_.has_value();
  one_sided_.reset();
  if (pending_) {
    request_->endpoint = nullptr;
    set_.pending_sends--;
  } else if (request_) {
    worker_->RetireRequest(request_);
  }
  // A worker of the link's own takes the endpoint with it. That, like forcing, cancels a pending send. It
  // loses nothing: a clean close waits for the peer's acknowledgement before it comes here.
  // Forcing also stops the device at once, from writing to this end's memory and from serving the peer's
  // reads.
  if (!endpoint_ || !(worker_->shared() || device_may_be_busy)) return;
  ucp_request_param_t params{};
  params.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
  params.flags = UCP_EP_CLOSE_FLAG_FORCE;
  void* closing = ucx.ucp_ep_close_nbx(endpoint_, &params);
  worker_->Drain();
  if (UCS_PTR_IS_PTR(closing)) ucx.ucp_request_free(closing);
}

std::string Endpoint::Connect(std::string_view address, uint32_t remote_link) {
  const PosixFiles::Scope scope(worker_->files());
  remote_link_ = remote_link;
  ucp_ep_params_t params{};
  params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER;
  params.address = reinterpret_cast<const ucp_address_t*>(worker_->files().Expect(address).data());
  params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
  params.err_handler = {OnError, this};
  CheckUcx(ucx.ucp_ep_create(worker_->handle(), &params, &endpoint_), "reach the peer");
  worker_->Wake();
  return CapturePrint([this](FILE* stream) { ucx.ucp_ep_print_info(endpoint_, stream); });
}

std::shared_ptr<Registration> Endpoint::Register(uint8_t* start, size_t size) {
  auto registration = std::make_shared<UcxRegistration>(worker_->registrar().context(), start, size);
  sink_.Registered(registration->problem);
  return registration;
}

void Endpoint::Resume() {
  if (one_sided_) worker_->Schedule(this);
  worker_->Wake();
}

void Endpoint::Drain() {
  if (endpoint_) worker_->Drain();
}

bool Endpoint::Send(Outbox& outbox) try {
  if (pending_) return false;
  const PosixFiles::Scope scope(worker_->files());
  outbox.Consume(std::exchange(unconsumed_, 0));
  if (one_sided_ && std::exchange(one_sided_->reported, fetched()) != fetched() &&
      !SendPiece(Piece::Fetched, fetched(), "")) {
    return false;
  }
  for (size_t total = 0; total < kTurnBytes && !outbox.empty();) {
    if (!SendNext(outbox, total)) return false;
  }
  return true;
} catch (const std::exception& error) {
  sink_.Fail(Ending::Failed, error.what());
  return false;
}

bool Endpoint::SendNext(Outbox& outbox, size_t& total) {
  using Result = Announcer::Result;
  const Result result = one_sided_ ? one_sided_->announcer.Announce(outbox, announcement_) : Result::Eager;
  if (result == Result::Full) return false;
  if (result == Result::Announced) {
    total += piece_bytes_;
    return SendPiece(Piece::Announcement, sent_++, announcement_);
  }
  iovec spans[2] = {};
  outbox.Peek(spans, 1);
  unconsumed_ = std::min(spans[0].iov_len, piece_bytes_);
  total += unconsumed_;
  if (!SendPiece(Piece::Stream, sent_++, {static_cast<char*>(spans[0].iov_base), unconsumed_})) return false;
  outbox.Consume(std::exchange(unconsumed_, 0));
  return true;
}

bool Endpoint::SendPiece(Piece kind, uint32_t sequence, std::string_view bytes) {
  if (!request_) request_ = worker_->TakeRequest();
  request_->endpoint = this;
  request_->header = {remote_link_, sequence};
  ucp_request_param_t params = request_->Parameters(OnSent);
  params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  params.flags = UCP_AM_SEND_FLAG_EAGER;
  worker_->Wake();
  void* result = ucx.ucp_am_send_nbx(endpoint_, unsigned(kind), &request_->header, sizeof(PieceHeader),
                                     bytes.data(), bytes.size(), &params);
  if (UCS_PTR_IS_ERR(result)) {
    Fail(UCS_PTR_STATUS(result));
  } else if (result) {
    pending_ = true;
    set_.pending_sends++;
  }
  return !result;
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

void Endpoint::Deliver(Piece kind, uint32_t sequence, std::string_view bytes) noexcept {
  try {
    // It waits behind nothing, so that neither direction holds up the other.
    if (kind == Piece::Fetched) return sink_.Fetched(sequence);
    if (sequence != received_) {
      if (overtakers_.size() == kMostOvertakers) return sink_.Fail(Ending::Protocol, "UCX lost a message");
      overtakers_.try_emplace(sequence, kind, bytes);
      return;
    }
    DeliverInOrder(kind, bytes);
    while (auto next = overtakers_.extract(++received_))
      DeliverInOrder(next.mapped().first, next.mapped().second);
  } catch (const std::exception& error) {
    sink_.Fail(Ending::Failed, error.what());
  }
}

void Endpoint::DeliverInOrder(Piece kind, std::string_view bytes) {
  if (kind == Piece::Stream) return one_sided_ ? one_sided_->fetcher.OnBytes(bytes) : sink_.Receive(bytes);
  if (one_sided_) return one_sided_->fetcher.OnAnnouncement(bytes);
  sink_.Fail(Ending::Protocol, "it announced a rendezvous on a link that has none");
}

void Endpoint::Advance() noexcept {
  try {
    one_sided_->fetcher.Advance();
    if (one_sided_->reported != fetched()) sink_.Writable();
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
