// The system calls that Node does not offer.
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <thread>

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

// Has the kernel send this process SIGKILL when the other end of the socket, its parent's, closes. Unlike
// PR_SET_PDEATHSIG, this outlasts a change of user, and a wrapper script between the two processes.
void KillOnHangup(const Napi::CallbackInfo& call) {
  const int fd = Uint32(call[0]);
  Checked(fcntl(fd, F_SETOWN, Uint32(call[1])), "F_SETOWN");
  Checked(fcntl(fd, F_SETSIG, SIGKILL), "F_SETSIG");
  Checked(fcntl(fd, F_SETFL, O_NONBLOCK | O_ASYNC), "F_SETFL");
  // It may have closed already.
  pollfd socket{fd, 0, 0};
  if (poll(&socket, 1, 0) > 0) kill(Uint32(call[1]), SIGKILL);
}

// libuv never reaps the children of a thread that was terminated.
struct Reaper {
  explicit Reaper(pid_t pid) : pid(pid) {}
  ~Reaper() {
    if (waitpid(pid, nullptr, WNOHANG) != 0) return;
    try {
      std::thread([child = pid] { waitpid(child, nullptr, 0); }).detach();
    } catch (const std::system_error&) {
      // With no thread to be had, it stays a zombie.
    }
  }
  const pid_t pid;
};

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
  exports["killOnHangup"] = Napi::Function::New(env, KillOnHangup);
  Define(exports, "reaperOf", [](const Napi::CallbackInfo& call) {
    return Hold(call.Env(), std::make_shared<Reaper>(Uint32(call[0])));
  });
  exports["pinThread"] = Napi::Function::New(env, PinThread);
  exports["yieldCpu"] = Napi::Function::New(env, [](const Napi::CallbackInfo&) { sched_yield(); });
}

}  // namespace ringlane
