// Schedules and reductions, as JavaScript sees them.
#include <v8-array-buffer.h>

#include "binding/plan.h"

namespace ringlane {
namespace {

constexpr int kAnyType = -1;

// A schedule points into the user's arrays, which must stay valid even if they are transferred or dropped.
// Node-API cannot keep an ArrayBuffer's memory alive once the buffer has been transferred, and V8's backing
// store can. Resizable arrays never come here: JavaScript copies them.
Schedule::Buffer Pin(v8::Local<v8::ArrayBufferView> view, std::shared_ptr<v8::BackingStore> store) {
  return {static_cast<uint8_t*>(store->Data()) + view->ByteOffset(), view->ByteLength(), std::move(store)};
}

Schedule::Buffer Pin(napi_value value) {
  const auto view = Local<v8::ArrayBufferView>(value);
  return Pin(view, view->Buffer()->GetBackingStore());
}

int TypeOf(Napi::Env env, napi_value value) {
  // A kind that this version of Node-API does not know leaves it as it is.
  auto type = napi_typedarray_type(15);
  const napi_status status = napi_get_typedarray_info(env, value, &type, nullptr, nullptr, nullptr, nullptr);
  return status == napi_ok ? type : kAnyType;
}

bool Overlap(const Schedule::Buffer& a, const Schedule::Buffer& b) {
  return a.data < b.data + b.length && b.data < a.data + a.length;
}

Arithmetic ArithmeticAt(const Napi::CallbackInfo& call, size_t index) {
  return {ElementType(Uint32(call[index])), Operator(Uint32(call[index + 1]))};
}

Napi::Value MakeSchedule(const Napi::CallbackInfo& call) {
  auto schedule = std::make_unique<Schedule>();
  napi_get_value_string_latin1(call.Env(), call[0], schedule->signature, sizeof schedule->signature, nullptr);
  const auto* steps = reinterpret_cast<const ScheduleStep*>(Size(call[1]));
  schedule->steps.assign(steps, steps + Uint32(call[2]));
  const auto buffers = call[3].As<Napi::Array>();
  const uint32_t count = buffers.Length();
  schedule->buffers.reserve(count);
  for (uint32_t i = 0; i < count; i++) schedule->buffers.push_back(Pin(buffers.Get(i)));
  schedule->arithmetic = ArithmeticAt(call, 4);
  return Napi::Number::New(call.Env(), uintptr_t(schedule.release()));
}

Napi::Value MakePlan(const Napi::CallbackInfo& call) {
  std::unique_ptr<Schedule> schedule(reinterpret_cast<Schedule*>(Size(call[0])));
  return Hold(call.Env(),
              std::make_shared<Plan>(std::move(schedule), Uint32(call[1]), call[2].ToBoolean(), call[3]));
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

Plan::Plan(std::unique_ptr<Schedule> schedule, size_t inputs, bool in_place, Napi::Value sample)
    : blank_(std::move(*schedule)),
      inputs_(inputs),
      in_place_(in_place),
      type_(TypeOf(sample.Env(), sample)) {
  for (const auto& buffer : std::exchange(blank_.buffers, {})) lengths_.push_back(buffer.length);
}

std::unique_ptr<Schedule> Plan::Bind(Napi::Env env, napi_value input, napi_value output) const {
  auto schedule = std::make_unique<Schedule>(blank_);
  if (lengths_.empty()) return schedule;
  auto& buffers = schedule->buffers;
  buffers.reserve(lengths_.size());
  if (!Add(env, input, inputs_, *schedule) || !Add(env, output, lengths_.size(), *schedule)) return nullptr;
  for (size_t i = 0; !in_place_ && inputs_ < buffers.size() && i < inputs_; i++)
    if (Overlap(buffers[i], buffers[inputs_])) return nullptr;
  return schedule;
}

// Adds buffers until there are `end` of them.
bool Plan::Add(Napi::Env env, napi_value views, size_t end, Schedule& schedule) const {
  const size_t count = end - schedule.buffers.size();
  if (count == 0) return true;
  if (Local<v8::Value>(views)->IsArrayBufferView()) return count == 1 && AddView(env, views, schedule);
  if (!Local<v8::Value>(views)->IsArray()) return false;
  const Napi::Array array(env, views);
  bool fit = array.Length() == count;
  for (uint32_t i = 0; fit && i < count; i++) {
    const napi_value view = array.Get(i);
    fit = Local<v8::Value>(view)->IsArrayBufferView() && AddView(env, view, schedule);
  }
  return fit;
}

bool Plan::AddView(Napi::Env env, napi_value value, Schedule& schedule) const {
  const auto view = Local<v8::ArrayBufferView>(value);
  const size_t length = lengths_[schedule.buffers.size()];
  if (view->ByteLength() != length || (type_ != kAnyType && TypeOf(env, value) != type_)) return false;
  const v8::Local<v8::ArrayBuffer> buffer = view->Buffer();
  if (length == 0 && buffer->WasDetached()) return false;
  std::shared_ptr<v8::BackingStore> store = buffer->GetBackingStore();
  if (store->IsResizableByUserJavaScript()) return false;
  schedule.buffers.push_back(Pin(view, std::move(store)));
  return true;
}

void ExportCollective(Napi::Env env, Napi::Object exports) {
  exports["makeSchedule"] = Napi::Function::New(env, MakeSchedule);
  exports["makePlan"] = Napi::Function::New(env, MakePlan);
  exports["combine"] = Napi::Function::New(env, CombineArrays);
}

}  // namespace ringlane
