// One thread's hold on an engine: stepping it, ringing the other thread, and sleeping in the event loop.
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

  void Start(bool watch_events) {
    self_ = shared_from_this();
    napi_add_async_cleanup_hook(
        env_, [](napi_async_cleanup_hook_handle, void* self) { static_cast<Handle*>(self)->Close(); }, this,
        &hook_);
    Watch(progress_ ? engine_->progress_bell() : engine_->application_bell());
    if (watch_events) Watch(engine_->events_fd());
    KeepAlive(progress_);
  }

  uint32_t Step(uint32_t flags) { return closed_ ? 0 : engine_->Step(flags); }

  void RingOther() {
    if (!closed_) eventfd_write(progress_ ? engine_->application_bell() : engine_->progress_bell(), 1);
  }

  void KeepAlive(bool keep) {
    if (closed_) return;
    for (uv_poll_t& poll : polls_) (keep ? uv_ref : uv_unref)(reinterpret_cast<uv_handle_t*>(&poll));
  }

  // The engine lives no longer than its progress thread, however that thread ends.
  void Close() {
    if (closed_) return;
    engine_->Shutdown();
    RingOther();
    closed_ = true;
    open_polls_ = polls_.size();
    for (uv_poll_t& poll : polls_) uv_close(reinterpret_cast<uv_handle_t*>(&poll), OnClosed);
    const std::lock_guard lock(registry.mutex);
    registry.engines.erase(id_);
  }

 private:
  void Watch(int fd) {
    uv_loop_t* loop;
    napi_get_uv_event_loop(env_, &loop);
    uv_poll_t& poll = polls_.emplace_back();
    uv_poll_init(loop, &poll, fd);
    poll.data = this;
    uv_poll_start(&poll, UV_READABLE, OnReadable);
  }

  static void OnReadable(uv_poll_t* poll, int, int) {
    Handle& self = *static_cast<Handle*>(poll->data);
    const bool bell = poll == &self.polls_.front();
    if (bell) ReadCounter(self.progress_ ? self.engine_->progress_bell() : self.engine_->application_bell());
    const Napi::HandleScope scope(self.env_);
    napi_value error, argument = Napi::Boolean::New(self.env_, !bell);
    if (napi_make_callback(self.env_, nullptr, self.memory_.Value(), self.on_wake_.Value(), 1, &argument,
                           nullptr) == napi_pending_exception &&
        self.env_.IsExceptionPending() && napi_get_and_clear_last_exception(self.env_, &error) == napi_ok) {
      napi_fatal_exception(self.env_, error);
    }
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
  std::list<uv_poll_t> polls_;
  size_t open_polls_ = 0;
  napi_async_cleanup_hook_handle hook_ = nullptr;
  bool closed_ = false;
  std::shared_ptr<Handle> self_;  // Until libuv has let go.
};

Napi::Object Wrap(const Napi::CallbackInfo& call, std::shared_ptr<Engine> engine, uint32_t id, bool progress,
                  bool watch_events) {
  const Napi::Env env = call.Env();
  const auto handle = std::make_shared<Handle>(std::move(engine), id, progress, call[0].As<Napi::Object>(),
                                               call[2].As<Napi::Function>());
  handle->Start(watch_events);
  Napi::Object object = Napi::Object::New(env);
  object["id"] = id;
  object["step"] = Napi::Function::New(env, [handle](const Napi::CallbackInfo& call) {
    return Napi::Number::New(call.Env(), handle->Step(Uint32(call[0])));
  });
  object["ringOther"] =
      Napi::Function::New(env, [handle](const Napi::CallbackInfo&) { handle->RingOther(); });
  object["keepAlive"] = Napi::Function::New(
      env, [handle](const Napi::CallbackInfo& call) { handle->KeepAlive(call[0].ToBoolean()); });
  object["close"] = Napi::Function::New(env, [handle](const Napi::CallbackInfo&) { handle->Close(); });
  return object;
}

Napi::Object CreateEngine(const Napi::CallbackInfo& call) {
  auto engine = std::make_shared<Engine>(call[0].As<Napi::Uint8Array>().Data(), Uint32(call[1]));
  const std::lock_guard lock(registry.mutex);
  const uint32_t id = registry.next_id++;
  registry.engines[id] = engine;
  return Wrap(call, engine, id, false, call[3].ToBoolean());
}

Napi::Object JoinEngine(const Napi::CallbackInfo& call) {
  const uint32_t id = Uint32(call[1]);
  const std::lock_guard lock(registry.mutex);
  const auto found = registry.engines.find(id);
  auto engine = found == registry.engines.end() ? nullptr : found->second.lock();
  if (!engine) throw std::runtime_error("the engine was closed before its thread started");
  return Wrap(call, engine, id, true, true);
}

}  // namespace

void ExportEngine(Napi::Env env, Napi::Object exports) {
  exports["createEngine"] = Napi::Function::New(env, CreateEngine);
  exports["joinEngine"] = Napi::Function::New(env, JoinEngine);
}

}  // namespace ringlane
