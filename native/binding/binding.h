// Each part adds its functions to the addon's exports. src/addon/addon.ts has their types.
#pragma once

#include <napi.h>
#include <v8-array-buffer.h>

#include <cstring>

#include "memory/segment.h"

namespace ringlane {

void ExportAlarm(Napi::Env env, Napi::Object exports);
void ExportAllocation(Napi::Env env, Napi::Object exports);
void ExportArrayBuffer(Napi::Env env, Napi::Object exports);
void ExportEngine(Napi::Env env, Napi::Object exports);
void ExportLoopEnd(Napi::Env env, Napi::Object exports);
void ExportSegment(Napi::Env env, Napi::Object exports);
void ExportSocket(Napi::Env env, Napi::Object exports);
void ExportSystem(Napi::Env env, Napi::Object exports);
void ExportTls(Napi::Env env, Napi::Object exports);
void ExportWatchdog(Napi::Env env, Napi::Object exports);
void ExportCollective(Napi::Env env, Napi::Object exports);

class Engine;
// Null once it has been closed.
std::shared_ptr<Engine> FindEngine(uint32_t id);

// For a callback of libuv's. What it throws is an uncaught exception. Returns whether it returned true.
bool CallFromLoop(const Napi::FunctionReference& function, double number);

template <typename Function>
void Define(Napi::Object object, const char* name, Function function) {
  object[name] = Napi::Function::New(object.Env(), function, name);
}

// A handle holds an object for JavaScript until it is released or collected, or its thread ends.
inline Napi::Value Hold(Napi::Env env, std::shared_ptr<void> object) {
  auto held = std::make_unique<std::shared_ptr<void>>(std::move(object));
  const auto release = [](auto, void* data, void*) { delete static_cast<std::shared_ptr<void>*>(data); };
  napi_value handle;
  if (napi_create_external(env, held.get(), release, nullptr, &handle) != napi_ok)
    throw Napi::Error::New(env);
  held.release();
  return {env, handle};
}

inline std::shared_ptr<void>& Held(const Napi::Value& handle) {
  return *handle.As<Napi::External<std::shared_ptr<void>>>().Data();
}

template <typename T>
std::shared_ptr<T> Share(const Napi::Value& handle) {
  if (!Held(handle)) throw std::logic_error("the handle has been released");
  return std::static_pointer_cast<T>(Held(handle));
}

// Undefined for null.
Napi::Value DescribeSegment(Napi::Env env, std::shared_ptr<Segment> segment);

// An ArrayBuffer over memory that `owner` keeps valid. Unless it is `counted`, its size brings no collection
// nearer.
Napi::Value ExternalBuffer(Napi::Env env, void* data, size_t size, std::shared_ptr<void> owner, bool counted);
// The same for a SharedArrayBuffer, which always counts.
Napi::Value ExternalSharedBuffer(Napi::Env env, void* data, size_t size, std::shared_ptr<void> owner);

// The same handle, for V8's own calls.
template <typename T>
v8::Local<T> Local(napi_value value) {
  v8::Local<T> local;
  memcpy(static_cast<void*>(&local), &value, sizeof value);
  return local;
}

inline uint32_t Uint32(const Napi::Value& value) { return value.As<Napi::Number>().Uint32Value(); }
inline size_t Size(const Napi::Value& value) { return value.As<Napi::Number>().Int64Value(); }
inline std::string_view Bytes(const Napi::Value& value) {
  auto bytes = value.As<Napi::Uint8Array>();
  return {reinterpret_cast<const char*>(bytes.Data()), bytes.ElementLength()};
}
inline std::string Text(const Napi::Value& value) { return value.As<Napi::String>(); }

}  // namespace ringlane
