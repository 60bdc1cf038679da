// What src/loop/last-collection.ts needs: word that a thread's event loop is about to end, and a full
// collection.
#include <dlfcn.h>
#include <uv.h>

#include "binding/binding.h"

namespace ringlane {
namespace {

// Holds the loop from each poll to the start of the next, where it can see whether anything else still does.
// It never holds it during a poll, so it keeps no process alive, and nor do two of them keep each other.
class LoopEnd {
 public:
  explicit LoopEnd(Napi::Function listener) : listener_(Napi::Persistent(listener)) {
    uv_loop_t* loop;
    napi_get_uv_event_loop(listener.Env(), &loop);
    uv_prepare_init(loop, &before_poll_);
    uv_check_init(loop, &after_poll_);
    before_poll_.data = after_poll_.data = this;
    uv_prepare_start(&before_poll_, [](uv_prepare_t* handle) { Of(handle).BeforePoll(); });
    uv_check_start(&after_poll_, [](uv_check_t* handle) { Of(handle).AfterPoll(); });
    uv_unref(Base(after_poll_));
    napi_add_async_cleanup_hook(
        listener.Env(),
        [](napi_async_cleanup_hook_handle, void* self) { static_cast<LoopEnd*>(self)->Close(); }, this,
        &hook_);
  }

 private:
  template <typename UvHandle>
  static LoopEnd& Of(UvHandle* handle) {
    return *static_cast<LoopEnd*>(handle->data);
  }

  template <typename UvHandle>
  static uv_handle_t* Base(UvHandle& handle) {
    return reinterpret_cast<uv_handle_t*>(&handle);
  }

  void BeforePoll() {
    uv_unref(Base(before_poll_));
    alive_ = uv_loop_alive(before_poll_.loop);
    if (alive_) return;
    const Napi::Env env = listener_.Env();
    const Napi::HandleScope scope(env);
    // It fails only if the thread is being stopped.
    napi_call_function(env, env.Undefined(), listener_.Value(), 0, nullptr, nullptr);
  }

  void AfterPoll() {
    if (alive_) uv_ref(Base(before_poll_));
  }

  void Close() {
    const uv_close_cb closed = [](uv_handle_t* handle) {
      LoopEnd& self = Of(handle);
      if (--self.open_ > 0) return;
      napi_remove_async_cleanup_hook(self.hook_);
      delete &self;
    };
    uv_close(Base(before_poll_), closed);
    uv_close(Base(after_poll_), closed);
  }

  Napi::FunctionReference listener_;
  uv_prepare_t before_poll_;
  uv_check_t after_poll_;
  napi_async_cleanup_hook_handle hook_ = nullptr;
  bool alive_ = true;
  int open_ = 2;
};

// Node-API has no such call. These are v8::Isolate's GetCurrent and LowMemoryNotification, which are looked
// up by name so that one build loads in every Node.
void CollectGarbage(const Napi::CallbackInfo&) {
  const auto current = reinterpret_cast<void* (*)()>(dlsym(RTLD_DEFAULT, "_ZN2v87Isolate10GetCurrentEv"));
  const auto collect =
      reinterpret_cast<void (*)(void*)>(dlsym(RTLD_DEFAULT, "_ZN2v87Isolate21LowMemoryNotificationEv"));
  if (current && collect) collect(current());
}

}  // namespace

void ExportLoopEnd(Napi::Env env, Napi::Object exports) {
  exports["watchLoopEnd"] = Napi::Function::New(
      env, [](const Napi::CallbackInfo& call) { new LoopEnd(call[0].As<Napi::Function>()); });
  exports["collectGarbage"] = Napi::Function::New(env, CollectGarbage);
}

}  // namespace ringlane
