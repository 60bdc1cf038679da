#include "ucx/ucx.h"

#ifdef RINGLANE_UCX

#include <unordered_map>

#include "protocol/packet.h"
#include "ucx/posix_files.h"
#include "ucx/shared_memory.h"

namespace ringlane {
namespace {

// In a key, between the identity of the memory's file and UCX's own key.
struct Span {
  uint64_t address;
  uint64_t size;
};

// Memory outlives engines and is allocated on any thread, so it has contexts of its own.
struct Allocator {
  std::mutex mutex;
  std::unordered_map<std::string, UcxContext> contexts;
};
Allocator& allocator = *new Allocator;  // Never destroyed: threads can outlive static destructors.

}  // namespace

std::shared_ptr<Mapping> AllocateShared(const std::string& settings, size_t size) {
  // Declared before the lock, because it takes the lock to free the memory after a throw.
  std::shared_ptr<void> registration;
  const std::lock_guard lock(allocator.mutex);
  UcxContext& context = allocator.contexts[settings];
  // With no room in /dev/shm, UCX would otherwise hand out memory that no peer can map.
  if (!context) context = MakeUcxContext(settings + "\n!ALLOC_PRIO=md:*");

  PosixFiles segments;
  const PosixFiles::Scope scope(segments);
  // UCX's address need not be the start of a page.
  const size_t page = getpagesize();
  ucp_mem_map_params_t params{};
  params.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS;
  params.length = size + page;
  params.flags = UCP_MEM_MAP_ALLOCATE;
  ucp_mem_h handle;
  CheckUcx(ucx.ucp_mem_map(context.get(), &params, &handle), "allocate shared memory");
  registration.reset(handle, [owner = context.get()](ucp_mem_h memory) {
    const std::lock_guard lock(allocator.mutex);
    ucx.ucp_mem_unmap(owner, memory);
  });

  ucp_mem_attr_t attributes{};
  attributes.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
  CheckUcx(ucx.ucp_mem_query(handle, &attributes), "find shared memory");
  const uintptr_t start = (reinterpret_cast<uintptr_t>(attributes.address) + page - 1) & -page;
  const std::string key =
      segments.Describe().append(BytesOf(Span{start, size})) + PackKey(context.get(), handle);
  auto mapping = std::make_shared<Mapping>(reinterpret_cast<void*>(start), size, key);
  mapping->registration = std::move(registration);
  return mapping;
}

std::shared_ptr<Mapping> MapShared(ucp_ep_h endpoint, std::string_view key) {
  PosixFiles segments;
  const PosixFiles::Scope scope(segments);
  std::string_view rest = segments.Expect(key);
  Span span;
  if (!Take(rest, span) || rest.empty()) throw std::length_error("the key of the peer's memory is cut short");

  ucp_rkey_h rkey;
  const ucs_status_t unpacked = ucx.ucp_ep_rkey_unpack(endpoint, rest.data(), &rkey);
  // A bad key may fail only below. Checking a success here would drop the cause that UCX has logged.
  if (unpacked != UCS_OK) CheckUcx(unpacked, "map the peer's memory");
  const std::unique_ptr<ucp_rkey, void (*)(ucp_rkey_h)> owner(rkey, ucx.ucp_rkey_destroy);
  void* start;
  CheckUcx(ucx.ucp_rkey_ptr(rkey, span.address, &start), "map the peer's memory");
  return std::make_shared<Mapping>(start, span.size, std::string(key));
}

}  // namespace ringlane

#endif
