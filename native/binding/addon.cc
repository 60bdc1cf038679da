#include "binding/binding.h"
#include "ucx/ucx.h"

namespace ringlane {
namespace {

Napi::Object Init(Napi::Env env, Napi::Object exports) {
  exports["loadUcx"] = Napi::Function::New(env, [](const Napi::CallbackInfo& call) {
    const UcxLibraryInfo info = LoadUcx(Text(call[0]));
    Napi::Object result = Napi::Object::New(call.Env());
    result["version"] = info.version;
    result["path"] = info.path;
    return result;
  });
  exports["describeUcx"] = Napi::Function::New(env, [](const Napi::CallbackInfo& call) {
    return Napi::String::New(call.Env(), DescribeUcx(Text(call[0])));
  });
  exports["describeUcxSettings"] = Napi::Function::New(env, [](const Napi::CallbackInfo& call) {
    return Napi::String::New(call.Env(), DescribeUcxSettings());
  });
  Define(exports, "release", [](const Napi::CallbackInfo& call) { Held(call[0]).reset(); });
  ExportAlarm(env, exports);
  ExportAllocation(env, exports);
  ExportArrayBuffer(env, exports);
  ExportEngine(env, exports);
  ExportLoopEnd(env, exports);
  ExportSegment(env, exports);
  ExportSocket(env, exports);
  ExportSystem(env, exports);
  ExportTls(env, exports);
  ExportWatchdog(env, exports);
  ExportCollective(env, exports);
  return exports;
}

}  // namespace

NODE_API_MODULE(ringlane, Init)

}  // namespace ringlane
