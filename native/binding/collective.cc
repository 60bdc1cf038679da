// Schedules and reductions, as JavaScript sees them.
#include <v8-array-buffer.h>

#include "binding/binding.h"
#include "collective/schedule.h"

namespace ringlane {
namespace {

// Node-API cannot keep an ArrayBuffer's memory alive once the buffer has been transferred, and V8 can.
Schedule::Buffer Pin(napi_value value) {
  const auto view = Local<v8::ArrayBufferView>(value);
  std::shared_ptr<v8::BackingStore> store = view->Buffer()->GetBackingStore();
  return {static_cast<uint8_t*>(store->Data()) + view->ByteOffset(), std::move(store)};
}

Arithmetic ArithmeticAt(const Napi::CallbackInfo& call, size_t index) {
  return {ElementType(Uint32(call[index])), Operator(Uint32(call[index + 1]))};
}

Napi::Value MakeSchedule(const Napi::CallbackInfo& call) {
  auto schedule = std::make_unique<Schedule>();
  napi_get_value_string_latin1(call.Env(), call[0], schedule->signature, sizeof schedule->signature, nullptr);
  const auto* steps = reinterpret_cast<const ScheduleStep*>(Size(call[1]));
  schedule->steps.assign(steps, steps + Uint32(call[2]));
  if (call.Length() > 3) {
    const auto buffers = call[3].As<Napi::Array>();
    const uint32_t count = buffers.Length();
    schedule->buffers.reserve(count);
    for (uint32_t i = 0; i < count; i++) schedule->buffers.push_back(Pin(buffers.Get(i)));
    schedule->arithmetic = ArithmeticAt(call, 4);
  }
  return Napi::Number::New(call.Env(), uintptr_t(schedule.release()));
}

void CombineArrays(const Napi::CallbackInfo& call) {
  auto out = call[2].As<Napi::Uint8Array>(), left = call[3].As<Napi::Uint8Array>(),
       right = call[4].As<Napi::Uint8Array>();
  const size_t bytes = out.ElementLength();
  if (left.ElementLength() != bytes || right.ElementLength() != bytes) {
    throw std::length_error("the arrays of a reduction differ in length");
  }
  Combine(ArithmeticAt(call, 0), out.Data(), left.Data(), right.Data(), bytes);
}

}  // namespace

void ExportCollective(Napi::Env env, Napi::Object exports) {
  exports["makeSchedule"] = Napi::Function::New(env, MakeSchedule);
  exports["combine"] = Napi::Function::New(env, CombineArrays);
}

}  // namespace ringlane
