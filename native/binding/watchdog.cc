// Times how long one thread has been away from its event loop, from a thread that no JavaScript can block.
//
// It is a native thread of each runtime's, since a worker has no progress thread. It reads the event loop's
// idle time, so it tells a thread that sleeps from one that is stuck without waking it. It reports to the
// engines, and writes to the counters.
#include <uv.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "binding/binding.h"
#include "engine/engine.h"

namespace ringlane {
namespace {

class Watchdog : public std::enable_shared_from_this<Watchdog> {
 public:
  Watchdog(std::shared_ptr<Segment> counters, std::vector<std::weak_ptr<Engine>> engines)
      : counters_(std::move(counters)), engines_(std::move(engines)) {}

  void Start(Napi::Env env) {
    napi_get_uv_event_loop(env, &loop_);
    worked_by_turn_ = Worked();
    thread_ = std::thread([this] { Watch(); });
    self_ = shared_from_this();
    uv_prepare_init(loop_, &turn_);
    turn_.data = this;
    uv_prepare_start(&turn_, [](uv_prepare_t* turn) { static_cast<Watchdog*>(turn->data)->OnTurn(); });
    uv_unref(handle());
    napi_add_async_cleanup_hook(
        env, [](napi_async_cleanup_hook_handle, void* self) { static_cast<Watchdog*>(self)->Close(); }, this,
        &hook_);
  }

  void Close() {
    if (!thread_.joinable()) return;
    std::unique_lock lock(mutex_);
    closing_ = true;
    lock.unlock();
    closed_.notify_one();
    thread_.join();
    counters_.reset();
    uv_close(handle(), [](uv_handle_t* turn) {
      Watchdog& self = *static_cast<Watchdog*>(turn->data);
      napi_remove_async_cleanup_hook(self.hook_);
      const std::shared_ptr<Watchdog> last = std::move(self.self_);
    });
  }

 private:
  uv_handle_t* handle() { return reinterpret_cast<uv_handle_t*>(&turn_); }
  std::atomic<double>& vital(Vital index) {
    return reinterpret_cast<std::atomic<double>*>(counters_->data())[uint32_t(index)];
  }

  // A clock that stands still while the loop sleeps. Any thread may read it.
  Nanos Worked() const {
    const Nanos time = uv_hrtime();
    return time - uv_metrics_idle_time(loop_);
  }

  void OnTurn() {
    worked_by_turn_.store(Worked(), std::memory_order_relaxed);
    // A turn that misses the flag is made up for by the next look.
    if (!away_.load(std::memory_order_relaxed)) return;
    const std::lock_guard lock(mutex_);
    Report(0);
  }

  void Watch() {
    pthread_setname_np(pthread_self(), "ringlane watch");
    constexpr Nanos kLimit = kBlockedMs * kMilli;
    for (std::unique_lock lock(mutex_); !closing_;) {
      const Nanos worked = Worked(), away = std::max<Nanos>(0, worked - worked_by_turn_);
      Report(away);
      vital(Vital::LookedAt) = Millis(Now());
      closed_.wait_for(lock, std::chrono::nanoseconds(away < kLimit ? kLimit - away : kLimit));
    }
  }

  void Report(Nanos away) {
    away_ = away >= kMilli;
    vital(Vital::BlockedSince) = away_ ? Millis(Now() - away) : 0;
    const bool blocked = away >= kBlockedMs * kMilli;
    if (std::exchange(blocked_, blocked) == blocked) return;
    for (const std::weak_ptr<Engine>& each : engines_) {
      if (const auto engine = each.lock()) engine->SetBlocked(blocked);
    }
  }

  std::shared_ptr<Segment> counters_;
  const std::vector<std::weak_ptr<Engine>> engines_;
  uv_loop_t* loop_ = nullptr;
  uv_prepare_t turn_;
  napi_async_cleanup_hook_handle hook_ = nullptr;
  std::atomic<Nanos> worked_by_turn_ = 0;
  std::atomic<bool> away_ = false;
  std::mutex mutex_;
  std::condition_variable closed_;
  bool blocked_ = false;
  bool closing_ = false;
  std::thread thread_;
  std::shared_ptr<Watchdog> self_;  // Until libuv has let go.
};

Napi::Value StartWatchdog(const Napi::CallbackInfo& call) {
  std::vector<std::weak_ptr<Engine>> engines;
  for (size_t i = 1; i < call.Length(); i++) engines.push_back(FindEngine(Uint32(call[i])));
  const auto watchdog = std::make_shared<Watchdog>(Share<Segment>(call[0]), std::move(engines));
  watchdog->Start(call.Env());
  return Napi::Function::New(call.Env(), [watchdog](const Napi::CallbackInfo&) { watchdog->Close(); });
}

}  // namespace

void ExportWatchdog(Napi::Env, Napi::Object exports) {
  Define(exports, "startWatchdog", StartWatchdog);
  Define(exports, "createCounters", [](const Napi::CallbackInfo& call) {
    const std::string name = Text(call[1]);
    return DescribeSegment(call.Env(),
                           std::make_shared<Segment>(Size(call[0]), &Quota::passing, name.c_str()));
  });
}

}  // namespace ringlane
