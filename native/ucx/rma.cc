#include "ucx/ucx.h"

#ifdef RINGLANE_UCX

#include "protocol/access.h"
#include "ucx/rma.h"

namespace ringlane {
namespace {

struct UcxKey final : RemoteKey {
  ~UcxKey() override {
    if (handle) ucx.ucp_rkey_destroy(handle);
  }
  ucp_rkey_h handle = nullptr;
};

}  // namespace

// What the requests of one access hold on to, for as long as UCX has any of them.
struct Rma::Operation {
  Rma* owner;
  std::function<void()> done;
  std::shared_ptr<RemoteKey> remote;
  std::shared_ptr<UcxRegistration> local;
  // One more than UCX has, until the last has been issued.
  size_t unfinished = 1;
  bool failed = false;
};

Rma::~Rma() {
  for (Request* request : requests_) static_cast<Operation*>(request->operation.get())->owner = nullptr;
  set_.pending_sends -= requests_.size();
}

std::shared_ptr<RemoteKey> Rma::Unpack(std::string_view bytes) {
  auto key = std::make_shared<UcxKey>();
  if (!Take(bytes, key->address) || bytes.empty()) throw std::length_error("the peer's key is cut short");
  ucp_rkey_h handle;
  CheckUcx(ucx.ucp_ep_rkey_unpack(endpoint_, bytes.data(), &handle), "use the peer's key");
  key->handle = handle;
  return key;
}

void Rma::Access(Verb verb, const std::shared_ptr<RemoteKey>& remote, uint64_t offset, uint8_t* local,
                 size_t length, std::function<void()> done) {
  const auto operation = std::make_shared<Operation>(
      Operation{this, std::move(done), remote, length < kInPlaceBytes ? nullptr : Find(local, length)});
  const ucp_rkey_h key = static_cast<UcxKey&>(*remote).handle;
  const uint64_t address = remote->address + offset;
  worker_.Wake();
  if (IsAtomic(verb)) {
    Issue(operation, [&](ucp_request_param_t& params) {
      params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
      params.datatype = ucp_dt_make_contig(sizeof(uint64_t));
      params.reply_buffer = local + offsetof(Operands, replacement);
      return ucx.ucp_atomic_op_nbx(endpoint_,
                                   verb == Verb::FetchAdd ? UCP_ATOMIC_OP_ADD : UCP_ATOMIC_OP_CSWAP,
                                   local + offsetof(Operands, operand), 1, address, key, &params);
    });
    return Finish(*operation, UCS_OK);
  }
  const size_t piece = operation->local ? length : kInPlaceBytes / 2;
  for (size_t at = 0; at < length && !operation->failed; at += piece) {
    Issue(operation, [&](ucp_request_param_t& params) {
      const UcxRegistration::Scope scope(operation->local.get());
      if (operation->local) {
        params.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
        params.memh = operation->local->handle();
      }
      const size_t bytes = std::min(piece, length - at);
      return verb == Verb::Get ? ucx.ucp_get_nbx(endpoint_, local + at, bytes, address + at, key, &params)
                               : ucx.ucp_put_nbx(endpoint_, local + at, bytes, address + at, key, &params);
    });
  }
  // A put completes when its bytes have left, and only a flush says that they have arrived.
  if (verb == Verb::Put && !operation->failed)
    Issue(operation, [&](ucp_request_param_t& params) { return ucx.ucp_ep_flush_nbx(endpoint_, &params); });
  Finish(*operation, UCS_OK);
}

template <typename Start>
void Rma::Issue(const std::shared_ptr<Operation>& operation, Start start) {
  Request* request = worker_.TakeRequest();
  request->operation = operation;
  requests_.insert(request);
  set_.pending_sends++;
  operation->unfinished++;
  ucp_request_param_t params = request->Parameters(OnComplete);
  void* result = start(params);
  if (!UCS_PTR_IS_PTR(result)) OnComplete(nullptr, UCS_PTR_STATUS(result), request);
}

void Rma::OnComplete(void*, ucs_status_t status, void* data) {
  Request* request = static_cast<Request*>(data);
  request->worker->RetireRequest(request);
  Operation& operation = *static_cast<Operation*>(request->operation.get());
  Rma* self = operation.owner;
  if (!self) return;
  self->requests_.erase(request);
  self->set_.pending_sends--;
  self->Finish(operation, status);
}

void Rma::Finish(Operation& operation, ucs_status_t status) {
  if (status != UCS_OK) {
    operation.failed = true;
    sink_.Fail(Ending::Disconnected, std::string("UCX: ") + ucx.ucs_status_string(status));
  }
  if (--operation.unfinished > 0 || operation.failed) return;
  // The application may free the memory as soon as it hears.
  operation.local.reset();
  operation.done();
}

}  // namespace ringlane

#endif
