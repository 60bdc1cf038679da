// Each part adds its functions to the addon's exports. src/addon/addon.ts has their types.
#pragma once

#include <napi.h>
#include <v8-array-buffer.h>

#include <cstring>

#include "memory/mapping.h"

namespace ringlane {

void ExportAlarm(Napi::Env env, Napi::Object exports);
void ExportAllocation(Napi::Env env, Napi::Object exports);
void ExportArrayBuffer(Napi::Env env, Napi::Object exports);
void ExportEngine(Napi::Env env, Napi::Object exports);
void ExportLoopEnd(Napi::Env env, Napi::Object exports);
void ExportMemory(Napi::Env env, Napi::Object exports);
void ExportSystem(Napi::Env env, Napi::Object exports);
void ExportTls(Napi::Env env, Napi::Object exports);
void ExportCollective(Napi::Env env, Napi::Object exports);

// For a callback of libuv's. What it throws is an uncaught exception. Returns whether it returned true.
bool CallFromLoop(const Napi::FunctionReference& function, double number);

// Undefined for null.
Napi::Value WrapMapping(Napi::Env env, std::shared_ptr<Mapping> mapping);

// An ArrayBuffer over memory that `owner` keeps valid.
Napi::Value ExternalBuffer(Napi::Env env, void* data, size_t size, std::shared_ptr<void> owner);

// The same handle, for V8's own calls.
template <typename T>
v8::Local<T> Local(napi_value value) {
  v8::Local<T> local;
  memcpy(static_cast<void*>(&local), &value, sizeof value);
  return local;
}

inline uint32_t Uint32(const Napi::Value& value) { return value.As<Napi::Number>().Uint32Value(); }
inline size_t Size(const Napi::Value& value) { return value.As<Napi::Number>().Int64Value(); }
inline std::string Text(const Napi::Value& value) { return value.As<Napi::String>(); }

}  // namespace ringlane
