// One thread's hold on an engine: stepping it, ringing the other thread, and sleeping in the event loop.
#include <poll.h>
#include <sys/eventfd.h>
#include <uv.h>

#include <list>
#include <mutex>
#include <optional>

#include "binding/binding.h"
#include "binding/plan.h"
#include "binding/watched_sockets.h"
#include "collective/patience.h"
#include "engine/engine.h"

namespace ringlane {
namespace {

// How the progress thread finds the engine that the application thread made.
struct Registry {
  std::mutex mutex;
  std::unordered_map<uint32_t, std::weak_ptr<Engine>> engines;
  uint32_t next_id = 1;
};
Registry& registry = *new Registry;  // Never destroyed: threads can outlive static destructors.

class Handle : public std::enable_shared_from_this<Handle> {
 public:
  Handle(std::shared_ptr<Engine> engine, uint32_t id, bool progress, Napi::Object memory,
         Napi::Function on_wake, Nanos spin)
      : env_(memory.Env()),
        engine_(std::move(engine)),
        id_(id),
        progress_(progress),
        memory_(Napi::Persistent(memory)),
        on_wake_(Napi::Persistent(on_wake)),
        patience_(spin) {
    if (!progress) sockets_.emplace();
  }

  void Start(bool assist) {
    self_ = shared_from_this();
    napi_add_async_cleanup_hook(
        env_, [](napi_async_cleanup_hook_handle, void* self) { static_cast<Handle*>(self)->Close(); }, this,
        &hook_);
    Watch(bell(), Wake::Bell);
    if (progress_ || assist) Watch(engine_->events_fd(), Wake::Events);
    if (sockets_) Watch(sockets_->fd(), Wake::Sockets);
    KeepAlive(progress_);
  }

  // Blocks until the progress thread rings, a watched socket is ready, or with `events` the engine has work.
  // Returns whether any of those happened.
  bool Wait(double milliseconds, bool events) {
    if (closed_) return true;
    pollfd sources[] = {{bell(), POLLIN, 0}, {sockets_->fd(), POLLIN, 0}, {engine_->events_fd(), POLLIN, 0}};
    const Nanos limit = milliseconds * kMilli;
    const timespec timeout{limit / kSecond, limit % kSecond};
    const bool woken = ppoll(sources, events ? 3 : 2, &timeout, nullptr) > 0;
    if (sources[0].revents) ReadCounter(bell());
    return woken;
  }

  // Both are null once libuv has let go.
  Engine* engine() { return engine_.get(); }
  WatchedSockets* sockets() { return sockets_ ? &*sockets_ : nullptr; }

  uint32_t Step(uint32_t flags) {
    if (closed_) return 0;
    uint32_t result = engine_->Step(flags);
    if (!(flags & step_flag::Attend)) return result;
    uint32_t worked = result & step_result::Worked;
    const auto look = [&] {
      worked |= (result = engine_->Step(0)) & step_result::Worked;
      return (result & step_result::Worked) || engine_->has_completions();
    };
    while (!engine_->has_completions() && patience_.Await(look) && !patience_.TakeBreath(true)) continue;
    return result | worked;
  }

  // Runs a schedule on this thread. The engine is free between the looks, so its links can go on.
  Attempt Attend(uint32_t board, Schedule* schedule) {
    Attempt attempt = closed_ ? Attempt::Refused : engine_->TrySchedule(board, schedule);
    if (attempt == Attempt::Refused) return attempt;
    const bool waits = attempt == Attempt::Waiting;
    if (waits)
      patience_.Await([&] { return (attempt = engine_->TrySchedule(board, nullptr)) != Attempt::Waiting; });
    if (attempt != Attempt::Done) return Attempt::Left;
    return patience_.TakeBreath(waits) ? Attempt::Breathless : Attempt::Done;
  }

  void RingOther() {
    if (!closed_) eventfd_write(progress_ ? engine_->application_bell() : engine_->progress_bell(), 1);
  }

  void KeepAlive(bool keep) {
    if (closed_) return;
    for (Poll& poll : polls_) (keep ? uv_ref : uv_unref)(reinterpret_cast<uv_handle_t*>(&poll));
  }

  // The engine lives no longer than its progress thread, however that thread ends.
  void Close() {
    if (closed_) return;
    engine_->Shutdown();
    RingOther();
    closed_ = true;
    open_polls_ = polls_.size();
    for (Poll& poll : polls_) uv_close(reinterpret_cast<uv_handle_t*>(&poll), OnClosed);
    const std::lock_guard lock(registry.mutex);
    registry.engines.erase(id_);
  }

 private:
  struct Poll : uv_poll_t {
    Wake wake;
  };

  int bell() const { return progress_ ? engine_->progress_bell() : engine_->application_bell(); }

  void Watch(int fd, Wake wake) {
    uv_loop_t* loop;
    napi_get_uv_event_loop(env_, &loop);
    Poll& poll = polls_.emplace_back();
    poll.wake = wake;
    uv_poll_init(loop, &poll, fd);
    poll.data = this;
    uv_poll_start(&poll, UV_READABLE, OnReadable);
  }

  static void OnReadable(uv_poll_t* poll, int, int) {
    Handle& self = *static_cast<Handle*>(poll->data);
    const Wake wake = static_cast<Poll*>(poll)->wake;
    if (wake == Wake::Bell) ReadCounter(self.bell());
    CallFromLoop(self.on_wake_, uint32_t(wake));
  }

  static void OnClosed(uv_handle_t* poll) {
    Handle& self = *static_cast<Handle*>(poll->data);
    if (--self.open_polls_ > 0) return;
    self.engine_.reset();
    self.sockets_.reset();
    self.memory_.Reset();
    self.on_wake_.Reset();
    napi_remove_async_cleanup_hook(self.hook_);
    const std::shared_ptr<Handle> last = std::move(self.self_);
  }

  Napi::Env env_;
  std::shared_ptr<Engine> engine_;
  const uint32_t id_;
  const bool progress_;
  Napi::ObjectReference memory_;
  Napi::FunctionReference on_wake_;
  std::optional<WatchedSockets> sockets_;
  std::list<Poll> polls_;
  size_t open_polls_ = 0;
  napi_async_cleanup_hook_handle hook_ = nullptr;
  bool closed_ = false;
  Patience patience_;
  std::shared_ptr<Handle> self_;  // Until libuv has let go.
};

void DefineParcels(Napi::Object object, const std::shared_ptr<Handle>& handle) {
  Define(object, "give", [handle](const Napi::CallbackInfo& call) {
    std::shared_ptr<void> parcel = std::move(Held(call[2]));
    if (Engine* engine = handle->engine())
      engine->given().Put(Uint32(call[0]), Size(call[1]), std::move(parcel));
  });
  Define(object, "takeMapped", [handle](const Napi::CallbackInfo& call) {
    Engine* engine = handle->engine();
    return DescribeSegment(call.Env(),
                           engine ? engine->mapped().Take<Segment>(Uint32(call[0]), Size(call[1])) : nullptr);
  });
  Define(object, "dropMapped", [handle](const Napi::CallbackInfo& call) {
    if (Engine* engine = handle->engine()) engine->mapped().Drop(Uint32(call[0]));
  });
}

void DefineSchedules(Napi::Object object, const std::shared_ptr<Handle>& handle) {
  Define(object, "attend", [handle](const Napi::CallbackInfo& call) {
    auto* schedule = reinterpret_cast<Schedule*>(Size(call[1]));
    return Napi::Number::New(call.Env(), uint32_t(handle->Attend(Uint32(call[0]), schedule)));
  });
  Define(object, "repeat", [handle](const Napi::CallbackInfo& call) {
    const auto* plan = static_cast<const Plan*>(Held(call[1]).get());
    Schedule* schedule = plan->Bind(call.Env(), call[2], call[3]).release();
    const uint32_t board = Uint32(call[0]);
    const Attempt attempt = !schedule ? Attempt::Unfit
                            : board   ? handle->Attend(board, schedule)
                                      : Attempt::Refused;
    return Napi::Number::New(call.Env(),
                             attempt == Attempt::Refused ? uintptr_t(schedule) : uint32_t(attempt));
  });
}

void DefineWatching(Napi::Object object, const std::shared_ptr<Handle>& handle) {
  Define(object, "watch", [handle](const Napi::CallbackInfo& call) {
    if (auto* sockets = handle->sockets())
      sockets->Add(Uint32(call[0]), Share<Socket>(call[1]), call[2].ToBoolean());
  });
  Define(object, "unwatch", [handle](const Napi::CallbackInfo& call) {
    if (auto* sockets = handle->sockets()) sockets->Remove(Uint32(call[0]));
  });
  Define(object, "takeReady", [handle](const Napi::CallbackInfo& call) {
    auto ids = call[0].As<Napi::Uint32Array>();
    if (ids.ElementLength() < Poller::kBatch) throw std::length_error("there is too little room for the ids");
    size_t count = 0;
    if (auto* sockets = handle->sockets()) {
      for (const uint32_t id : sockets->TakeReady()) ids[count++] = id;
    }
    return Napi::Number::New(call.Env(), count);
  });
}

Napi::Object Wrap(const Napi::CallbackInfo& call, std::shared_ptr<Engine> engine, uint32_t id, bool progress,
                  bool assist, Nanos spin) {
  const Napi::Env env = call.Env();
  const auto handle = std::make_shared<Handle>(std::move(engine), id, progress, call[0].As<Napi::Object>(),
                                               call[2].As<Napi::Function>(), spin);
  handle->Start(assist);
  Napi::Object object = Napi::Object::New(env);
  object["id"] = id;
  object["step"] = Napi::Function::New(env, [handle](const Napi::CallbackInfo& call) {
    return Napi::Number::New(call.Env(), handle->Step(Uint32(call[0])));
  });
  Define(object, "writeThrough", [handle](const Napi::CallbackInfo& call) {
    const std::string_view bytes = Bytes(call[1]);
    const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
    Engine* engine = handle->engine();
    const bool taken = engine && engine->WriteThrough(Uint32(call[0]), data, bytes.size(), Uint32(call[2]),
                                                      BulkEnd(Uint32(call[3])));
    return Napi::Boolean::New(call.Env(), taken);
  });
  DefineSchedules(object, handle);
  object["wait"] = Napi::Function::New(env, [handle](const Napi::CallbackInfo& call) {
    return Napi::Boolean::New(call.Env(), handle->Wait(call[0].ToNumber(), call[1].ToBoolean()));
  });
  DefineParcels(object, handle);
  DefineWatching(object, handle);
  object["ringOther"] =
      Napi::Function::New(env, [handle](const Napi::CallbackInfo&) { handle->RingOther(); });
  object["keepAlive"] = Napi::Function::New(
      env, [handle](const Napi::CallbackInfo& call) { handle->KeepAlive(call[0].ToBoolean()); });
  object["close"] = Napi::Function::New(env, [handle](const Napi::CallbackInfo&) { handle->Close(); });
  return object;
}

Napi::Object CreateEngine(const Napi::CallbackInfo& call) {
  const bool assist = call[3].ToBoolean();
  auto engine = std::make_shared<Engine>(call[0].As<Napi::Uint8Array>().Data(), Uint32(call[1]));
  const std::lock_guard lock(registry.mutex);
  const uint32_t id = registry.next_id++;
  registry.engines[id] = engine;
  return Wrap(call, engine, id, false, assist, Size(call[4]) * kMicro);
}

Napi::Object JoinEngine(const Napi::CallbackInfo& call) {
  const uint32_t id = Uint32(call[1]);
  auto engine = FindEngine(id);
  if (!engine) throw std::runtime_error("the engine was closed before its thread started");
  return Wrap(call, engine, id, true, false, 0);
}

}  // namespace

std::shared_ptr<Engine> FindEngine(uint32_t id) {
  const std::lock_guard lock(registry.mutex);
  const auto found = registry.engines.find(id);
  return found == registry.engines.end() ? nullptr : found->second.lock();
}

void ExportEngine(Napi::Env env, Napi::Object exports) {
  exports["createEngine"] = Napi::Function::New(env, CreateEngine);
  exports["joinEngine"] = Napi::Function::New(env, JoinEngine);
}

}  // namespace ringlane
