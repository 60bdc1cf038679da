#include "ucx/ucx.h"

#ifdef RINGLANE_UCX

#include <unordered_set>

#include "memory/lockable.h"
#include "ucx/registrar.h"

namespace ringlane {
namespace {

// UCX locks more buffers as it needs them, and its sends wait for ever if it cannot.
constexpr size_t kLeftForUcx = 16 << 20;

// The handles that belong to a UcxRegistration, and that UCX must not release after a get or a put.
struct Kept {
  std::mutex mutex;
  std::unordered_set<uct_mem_h> handles;
};
Kept& kept = *new Kept;  // Never destroyed: threads can outlive static destructors.

}  // namespace

UcxRegistration::UcxRegistration(UcxContext context, uint8_t* start, size_t size)
    : context_(std::move(context)) {
  this->start = start;
  ucp_mem_map_params_t params{};
  params.field_mask =
      UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
  params.address = start;
  params.length = size;
  params.memory_type = UCS_MEMORY_TYPE_HOST;
  try {
    if (LockableBytes() < size + kLeftForUcx)
      throw std::runtime_error("there is no room to lock " + std::to_string(size) + " more bytes");
    const Scope scope(this);
    ucp_mem_h handle;
    // So that a failure does not quote what UCX logged earlier.
    CheckUcx(UCS_OK, "");
    CheckUcx(ucx.ucp_mem_map(context_.get(), &params, &handle),
             "register " + std::to_string(size) + " bytes");
    handle_ = handle;
    const std::lock_guard lock(kept.mutex);
    for (const auto& [domain, own] : by_domain_) kept.handles.insert(own);
    key = std::string(BytesOf(uint64_t(start))) + PackKey(context_.get(), handle_);
  } catch (const std::exception& error) {
    problem = error.what();
  }
}

UcxRegistration::~UcxRegistration() {
  if (!handle_) return;
  {
    const std::lock_guard lock(kept.mutex);
    for (const auto& [domain, own] : by_domain_) kept.handles.erase(own);
  }
  ucx.ucp_mem_unmap(context_.get(), handle_);
}

ucs_status_t UcxRegistration::Register(uct_md_h domain, void* start, size_t size, unsigned flags,
                                       uct_mem_h* handle) {
  if (current_ && current_->handle_ && current_->by_domain_.count(domain)) {
    *handle = current_->by_domain_[domain];
    return UCS_OK;
  }
  const ucs_status_t status = ucx.uct_md_mem_reg(domain, start, size, flags, handle);
  if (status == UCS_OK && current_ && !current_->handle_) current_->by_domain_[domain] = *handle;
  return status;
}

ucs_status_t UcxRegistration::Deregister(uct_md_h domain, uct_mem_h handle) {
  std::unique_lock lock(kept.mutex);
  if (kept.handles.count(handle)) return UCS_OK;
  lock.unlock();
  return ucx.uct_md_mem_dereg(domain, handle);
}

std::shared_ptr<UcxRegistration> Registrar::Find(const void* start, size_t length, Sink& sink) {
  const std::shared_ptr<Allocation> allocation = Allocation::Find(start, length);
  // The pages of one that peers have mapped may be replaced.
  if (!allocation || allocation->shared()) return nullptr;
  auto registration = std::static_pointer_cast<UcxRegistration>(allocation->Attached(this));
  if (!registration) {
    // A failure is kept too, because trying again for every packet would be slow.
    registration =
        std::make_shared<UcxRegistration>(context_, allocation->data(), WholePages(allocation->size()));
    allocation->Attach(this, registration);
    sink.Registered(registration->problem);
  }
  return registration->key.empty() ? nullptr : registration;
}

std::shared_ptr<Allocation> Registrar::TakeBlock() {
  if (spare_.empty()) return Allocation::Make(kPacketBytes, false);
  std::shared_ptr<Allocation> block = std::move(spare_.back());
  spare_.pop_back();
  return block;
}

void Registrar::GiveBlock(std::shared_ptr<Allocation> block) {
  if (block && spare_.size() < kSpareBlocks) spare_.push_back(std::move(block));
}

}  // namespace ringlane

#endif
