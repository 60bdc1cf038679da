// The system calls that Node does not offer.
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/posix.h"
#include "binding/binding.h"
#include "memory/lockable.h"

namespace ringlane {
namespace {

void PinThread(const Napi::CallbackInfo& call) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(Uint32(call[0]), &cpus);
  Checked(sched_setaffinity(0, sizeof cpus, &cpus), "sched_setaffinity");
}

// Only advice, for the whole pages of a view: a kernel that has none loses nothing but speed.
void AdviseHugePages(const Napi::CallbackInfo& call) {
  Napi::Uint8Array view = call[0].As<Napi::Uint8Array>();
  const uintptr_t page = getpagesize(), data = reinterpret_cast<uintptr_t>(view.Data());
  const uintptr_t start = (data + page - 1) & -page, end = (data + view.ElementLength()) & -page;
  if (start < end) madvise(reinterpret_cast<void*>(start), end - start, MADV_HUGEPAGE);
}

template <typename Compute>
Napi::Function NumberFunction(Napi::Env env, Compute compute) {
  return Napi::Function::New(env, [compute](const Napi::CallbackInfo& call) {
    return Napi::Number::New(call.Env(), double(compute(call[0])));
  });
}

}  // namespace

void ExportSystem(Napi::Env env, Napi::Object exports) {
  exports["addressOf"] = NumberFunction(
      env, [](Napi::Value view) { return reinterpret_cast<uintptr_t>(view.As<Napi::Uint8Array>().Data()); });
  exports["descriptorLimit"] = NumberFunction(env, [](Napi::Value) {
    rlimit limit;
    Checked(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
    return limit.rlim_cur;
  });
  exports["lockableBytes"] = NumberFunction(env, [](Napi::Value) { return LockableBytes(); });
  exports["adviseHugePages"] = Napi::Function::New(env, AdviseHugePages);
  exports["pinThread"] = Napi::Function::New(env, PinThread);
  exports["yieldCpu"] = Napi::Function::New(env, [](const Napi::CallbackInfo&) { sched_yield(); });
}

}  // namespace ringlane
