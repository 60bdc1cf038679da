// Each part adds its functions to the addon's exports. src/ring/addon.ts has their types.
#pragma once

#include <napi.h>

#include "memory/mapping.h"

namespace ringlane {

void ExportAlarm(Napi::Env env, Napi::Object exports);
void ExportAllocation(Napi::Env env, Napi::Object exports);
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

inline uint32_t Uint32(const Napi::Value& value) { return value.As<Napi::Number>().Uint32Value(); }
inline size_t Size(const Napi::Value& value) { return value.As<Napi::Number>().Int64Value(); }
inline std::string Text(const Napi::Value& value) { return value.As<Napi::String>(); }

}  // namespace ringlane
