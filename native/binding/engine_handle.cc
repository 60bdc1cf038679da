// One thread's hold on an engine: stepping it, ringing the other thread, and sleeping in the event loop.
#include <poll.h>
#include <sys/eventfd.h>
#include <uv.h>

#include <list>
#include <mutex>

#include "binding/binding.h"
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
         Napi::Function on_wake)
      : env_(memory.Env()),
        engine_(std::move(engine)),
        id_(id),
        progress_(progress),
        memory_(Napi::Persistent(memory)),
        on_wake_(Napi::Persistent(on_wake)) {}

  void Start(bool assist) {
    self_ = shared_from_this();
    napi_add_async_cleanup_hook(
        env_, [](napi_async_cleanup_hook_handle, void* self) { static_cast<Handle*>(self)->Close(); }, this,
        &hook_);
    Watch(bell(), Wake::Bell);
    if (progress_ || assist) Watch(engine_->events_fd(), Wake::Events);
    if (assist) Watch(engine_->rings().bell(), Wake::Peers);
    KeepAlive(progress_);
  }

  // Blocks until the progress thread or a peer rings. Returns whether one did.
  bool Wait(double milliseconds) {
    if (closed_) return true;
    pollfd bells[2] = {{bell(), POLLIN, 0}, {engine_->rings().bell(), POLLIN, 0}};
    const Nanos limit = milliseconds * kMilli;
    const timespec timeout{limit / kSecond, limit % kSecond};
    const bool rung = ppoll(bells, 2, &timeout, nullptr) > 0;
    if (bells[0].revents) Clear(Wake::Bell);
    if (bells[1].revents) Clear(Wake::Peers);
    return rung;
  }

  // Null once libuv has let go.
  MappingTable* mappings() { return engine_ ? &engine_->mappings() : nullptr; }
  int peer_bell() const { return engine_->rings().bell(); }

  uint32_t Step(uint32_t flags) { return closed_ ? 0 : engine_->Step(flags); }

  Attempt TrySchedule(uint32_t board, Schedule* schedule) {
    return closed_ ? Attempt::Refused : engine_->TrySchedule(board, schedule);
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

  void Clear(Wake wake) {
    if (wake == Wake::Bell) ReadCounter(bell());
    if (wake == Wake::Peers) engine_->rings().ClearBell();
  }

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
    self.Clear(wake);
    CallFromLoop(self.on_wake_, uint32_t(wake));
  }

  static void OnClosed(uv_handle_t* poll) {
    Handle& self = *static_cast<Handle*>(poll->data);
    if (--self.open_polls_ > 0) return;
    self.engine_.reset();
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
  std::list<Poll> polls_;
  size_t open_polls_ = 0;
  napi_async_cleanup_hook_handle hook_ = nullptr;
  bool closed_ = false;
  std::shared_ptr<Handle> self_;  // Until libuv has let go.
};

Napi::Object Wrap(const Napi::CallbackInfo& call, std::shared_ptr<Engine> engine, uint32_t id, bool progress,
                  bool assist) {
  const Napi::Env env = call.Env();
  const auto handle = std::make_shared<Handle>(std::move(engine), id, progress, call[0].As<Napi::Object>(),
                                               call[2].As<Napi::Function>());
  handle->Start(assist);
  Napi::Object object = Napi::Object::New(env);
  object["id"] = id;
  object["step"] = Napi::Function::New(env, [handle](const Napi::CallbackInfo& call) {
    return Napi::Number::New(call.Env(), handle->Step(Uint32(call[0])));
  });
  object["trySchedule"] = Napi::Function::New(env, [handle](const Napi::CallbackInfo& call) {
    auto* schedule = reinterpret_cast<Schedule*>(Size(call[1]));
    return Napi::Number::New(call.Env(), uint32_t(handle->TrySchedule(Uint32(call[0]), schedule)));
  });
  object["peerBell"] = handle->peer_bell();
  object["wait"] = Napi::Function::New(env, [handle](const Napi::CallbackInfo& call) {
    return Napi::Boolean::New(call.Env(), handle->Wait(call[0].ToNumber()));
  });
  object["takeMapping"] = Napi::Function::New(env, [handle](const Napi::CallbackInfo& call) {
    MappingTable* table = handle->mappings();
    return WrapMapping(call.Env(), table ? table->Take(Uint32(call[0]), Size(call[1])) : nullptr);
  });
  object["dropMappings"] = Napi::Function::New(env, [handle](const Napi::CallbackInfo& call) {
    if (MappingTable* table = handle->mappings()) table->Drop(Uint32(call[0]));
  });
  object["ringOther"] =
      Napi::Function::New(env, [handle](const Napi::CallbackInfo&) { handle->RingOther(); });
  object["keepAlive"] = Napi::Function::New(
      env, [handle](const Napi::CallbackInfo& call) { handle->KeepAlive(call[0].ToBoolean()); });
  object["close"] = Napi::Function::New(env, [handle](const Napi::CallbackInfo&) { handle->Close(); });
  return object;
}

Napi::Object CreateEngine(const Napi::CallbackInfo& call) {
  const bool assist = call[3].ToBoolean();
  auto engine = std::make_shared<Engine>(call[0].As<Napi::Uint8Array>().Data(), Uint32(call[1]), assist);
  const std::lock_guard lock(registry.mutex);
  const uint32_t id = registry.next_id++;
  registry.engines[id] = engine;
  return Wrap(call, engine, id, false, assist);
}

Napi::Object JoinEngine(const Napi::CallbackInfo& call) {
  const uint32_t id = Uint32(call[1]);
  const std::lock_guard lock(registry.mutex);
  const auto found = registry.engines.find(id);
  auto engine = found == registry.engines.end() ? nullptr : found->second.lock();
  if (!engine) throw std::runtime_error("the engine was closed before its thread started");
  return Wrap(call, engine, id, true, false);
}

}  // namespace

void ExportEngine(Napi::Env env, Napi::Object exports) {
  exports["createEngine"] = Napi::Function::New(env, CreateEngine);
  exports["joinEngine"] = Napi::Function::New(env, JoinEngine);
}

}  // namespace ringlane
