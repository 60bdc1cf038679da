// What src/loop/timers.ts needs from libuv: a clock, one timer, and a call after the event loop's next poll.
#include <uv.h>

#include <array>

#include "base/posix.h"
#include "binding/binding.h"

namespace ringlane {
namespace {

double NowMs() { return double(Now()) / kMilli; }

class Alarm : public std::enable_shared_from_this<Alarm> {
 public:
  Alarm(Napi::Function on_time, Napi::Function on_turn)
      : on_time_(Napi::Persistent(on_time)), on_turn_(Napi::Persistent(on_turn)) {}

  void Start(Napi::Env env) {
    self_ = shared_from_this();
    uv_loop_t* loop;
    napi_get_uv_event_loop(env, &loop);
    uv_timer_init(loop, &timer_);
    uv_check_init(loop, &after_poll_);
    uv_idle_init(loop, &no_sleep_);
    for (uv_handle_t* handle : handles()) handle->data = this;
    KeepAlive(false);
    napi_add_async_cleanup_hook(
        env, [](napi_async_cleanup_hook_handle, void* self) { static_cast<Alarm*>(self)->Close(); }, this,
        &hook_);
  }

  void Set(uint64_t milliseconds) {
    if (closing_) return;
    uv_update_time(timer_.loop);
    uv_timer_start(&timer_, OnTime, milliseconds, 0);
  }

  void KeepAlive(bool keep) {
    if (!closing_) (keep ? uv_ref : uv_unref)(handles()[0]);
  }

  void RequestTurn() {
    if (closing_) return;
    uv_idle_start(&no_sleep_, [](uv_idle_t*) {});
    uv_check_start(&after_poll_, OnTurn);
  }

 private:
  std::array<uv_handle_t*, 3> handles() {
    return {reinterpret_cast<uv_handle_t*>(&timer_), reinterpret_cast<uv_handle_t*>(&after_poll_),
            reinterpret_cast<uv_handle_t*>(&no_sleep_)};
  }

  // One call for each timer that is due, so that promises run between them, as they do between Node's.
  static void OnTime(uv_timer_t* timer) {
    const Alarm& self = *static_cast<Alarm*>(timer->data);
    for (const double now = NowMs(); CallFromLoop(self.on_time_, now);) continue;
  }

  static void OnTurn(uv_check_t* check) {
    Alarm& self = *static_cast<Alarm*>(check->data);
    uv_check_stop(check);
    uv_idle_stop(&self.no_sleep_);
    CallFromLoop(self.on_turn_, 0);
  }

  void Close() {
    closing_ = true;
    for (uv_handle_t* handle : handles()) uv_close(handle, OnClosed);
  }

  static void OnClosed(uv_handle_t* handle) {
    Alarm& self = *static_cast<Alarm*>(handle->data);
    if (++self.closed_ < self.handles().size()) return;
    self.on_time_.Reset();
    self.on_turn_.Reset();
    napi_remove_async_cleanup_hook(self.hook_);
    const std::shared_ptr<Alarm> last = std::move(self.self_);
  }

  Napi::FunctionReference on_time_, on_turn_;
  uv_timer_t timer_;
  uv_check_t after_poll_;
  uv_idle_t no_sleep_;
  napi_async_cleanup_hook_handle hook_ = nullptr;
  bool closing_ = false;
  size_t closed_ = 0;
  std::shared_ptr<Alarm> self_;  // Until libuv has let go.
};

Napi::Object CreateAlarm(const Napi::CallbackInfo& call) {
  const Napi::Env env = call.Env();
  const auto alarm = std::make_shared<Alarm>(call[0].As<Napi::Function>(), call[1].As<Napi::Function>());
  alarm->Start(env);
  Napi::Object object = Napi::Object::New(env);
  object["set"] =
      Napi::Function::New(env, [alarm](const Napi::CallbackInfo& call) { alarm->Set(Size(call[0])); });
  object["keepAlive"] = Napi::Function::New(
      env, [alarm](const Napi::CallbackInfo& call) { alarm->KeepAlive(call[0].ToBoolean()); });
  object["requestTurn"] =
      Napi::Function::New(env, [alarm](const Napi::CallbackInfo&) { alarm->RequestTurn(); });
  return object;
}

// Without the C++ wrapper, which would cost as much as the clock does.
napi_value ReadClock(napi_env env, napi_callback_info call) {
  void* time;
  napi_get_cb_info(env, call, nullptr, nullptr, nullptr, &time);
  *static_cast<double*>(time) = NowMs();
  return nullptr;
}

Napi::Value ClockInto(const Napi::CallbackInfo& call) {
  napi_value read;
  napi_create_function(call.Env(), "readClock", NAPI_AUTO_LENGTH, ReadClock,
                       call[0].As<Napi::Float64Array>().Data(), &read);
  return {call.Env(), read};
}

}  // namespace

bool CallFromLoop(const Napi::FunctionReference& function, double number) {
  const Napi::Env env = function.Env();
  const Napi::HandleScope scope(env);
  napi_value result, error, argument = Napi::Number::New(env, number);
  bool again = false;
  const napi_status status =
      napi_make_callback(env, nullptr, function.Value(), function.Value(), 1, &argument, &result);
  if (status == napi_ok) {
    napi_get_value_bool(env, result, &again);
  } else if (status == napi_pending_exception && env.IsExceptionPending() &&
             napi_get_and_clear_last_exception(env, &error) == napi_ok) {
    napi_fatal_exception(env, error);
  }
  return again;
}

void ExportAlarm(Napi::Env env, Napi::Object exports) {
  exports["clockInto"] = Napi::Function::New(env, ClockInto);
  exports["throwUncaught"] = Napi::Function::New(
      env, [](const Napi::CallbackInfo& call) { napi_fatal_exception(call.Env(), call[0]); });
  exports["createAlarm"] = Napi::Function::New(env, CreateAlarm);
}

}  // namespace ringlane
