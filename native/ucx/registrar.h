// Memory that an RDMA device may read and write, for one UCX context.
//
// Registering locks the pages. `alloc()` memory or a loan is locked whole, once for each progress thread,
// from its first use until it is collected or the runtime closes. A region locks its size once more, from the
// first attach until it is closed. Blocks lock up to 10 MiB for each busy link, and 20 MiB as spares. Memory
// that would leave under 16 MiB of `ulimit -l` is not registered, and is copied instead.
#pragma once

#include <unordered_map>
#include <vector>

#include "memory/allocation.h"
#include "ucx/library.h"
#include "ucx/ucx.h"

namespace ringlane {

class UcxRegistration final : public Registration {
 public:
  // UCX 1.13 ignores the handle that a get or a put is given, and registers the memory again each time. While
  // one of these exists, this thread's UCX gets what `registration` has made instead.
  class Scope {
   public:
    explicit Scope(UcxRegistration* registration) { current_ = registration; }
    ~Scope() { current_ = nullptr; }
  };

  // It never throws. After a failure, `problem` says why, and there is no handle and no key.
  UcxRegistration(UcxContext context, uint8_t* start, size_t size);
  ~UcxRegistration() override;

  ucp_mem_h handle() const { return handle_; }

  // UCX's own calls come here: see interpose.cc.
  static ucs_status_t Register(uct_md_h domain, void* start, size_t size, unsigned flags, uct_mem_h* handle);
  static ucs_status_t Deregister(uct_md_h domain, uct_mem_h handle);

  std::string problem;

 private:
  static inline thread_local UcxRegistration* current_ = nullptr;
  const UcxContext context_;
  ucp_mem_h handle_ = nullptr;
  std::unordered_map<uct_md_h, uct_mem_h> by_domain_;
};

// Registers each allocation once, when it is first used, and keeps blocks for all other memory.
class Registrar {
 public:
  explicit Registrar(UcxContext context) : context_(std::move(context)) {}
  Registrar(const Registrar&) = delete;
  ~Registrar() { Allocation::DetachAll(this); }

  const UcxContext& context() const { return context_; }
  // Null unless these bytes lie in an allocation that could be registered. `sink` hears of a failure.
  std::shared_ptr<UcxRegistration> Find(const void* start, size_t length, Sink& sink);
  // A block holds the body of any packet.
  std::shared_ptr<Allocation> TakeBlock();
  void GiveBlock(std::shared_ptr<Allocation> block);

 private:
  static constexpr size_t kSpareBlocks = 64;

  const UcxContext context_;
  std::vector<std::shared_ptr<Allocation>> spare_;
};

}  // namespace ringlane
