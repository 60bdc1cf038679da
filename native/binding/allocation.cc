// Allocations, as JavaScript sees them: SharedArrayBuffers that own their pages.
//
// Node-API cannot put a SharedArrayBuffer over given memory, so this file calls V8. Its three calls are
// the same, to the linker, in Node 20, 22, 24 and 26.
#include "memory/allocation.h"

#include <v8-array-buffer.h>
#include <v8-isolate.h>

#include "binding/binding.h"

namespace ringlane {
namespace {

using SharedAllocation = std::shared_ptr<Allocation>;

Napi::Value Allocate(const Napi::CallbackInfo& call) {
  const size_t size = Size(call[0]);
  const SharedAllocation allocation = Allocation::Make(size, call[1].ToBoolean());
  return ExternalSharedBuffer(call.Env(), allocation->data(), size, allocation);
}

Napi::Value IsExposable(const Napi::CallbackInfo& call) {
  auto bytes = call[0].As<Napi::Uint8Array>();
  const SharedAllocation allocation = Allocation::Find(bytes.Data(), bytes.ElementLength());
  return Napi::Boolean::New(call.Env(), allocation && allocation->exposable());
}

// It may copy gigabytes, which neither the event loop nor an engine can wait for.
class Reclaimer final : public Napi::AsyncWorker {
 public:
  Reclaimer(Napi::Env env, SharedAllocation allocation, std::string region)
      : AsyncWorker(env, "ringlane"), allocation_(std::move(allocation)), region_(std::move(region)) {}

  const Napi::Promise::Deferred result{Env()};

 private:
  void Execute() override { allocation_->Reclaim(region_); }
  void OnOK() override { result.Resolve(Env().Undefined()); }
  void OnError(const Napi::Error& error) override { result.Reject(error.Value()); }

  const SharedAllocation allocation_;
  const std::string region_;
};

Napi::Value Reclaim(const Napi::CallbackInfo& call) {
  auto bytes = call[0].As<Napi::Uint8Array>();
  const SharedAllocation allocation = Allocation::Find(bytes.Data(), bytes.ElementLength());
  if (allocation && allocation->held()) {
    auto* reclaimer = new Reclaimer(call.Env(), allocation, std::string(Bytes(call[1])));
    reclaimer->Queue();
    return reclaimer->result.Promise();
  }
  if (allocation) allocation->Reclaim(std::string(Bytes(call[1])));
  return call.Env().Undefined();
}

}  // namespace

Napi::Value ExternalSharedBuffer(Napi::Env env, void* data, size_t size, std::shared_ptr<void> owner) {
  // V8 calls this on any thread, once no thread has the buffer.
  const auto release = [](void*, size_t, void* held) { delete static_cast<std::shared_ptr<void>*>(held); };
  const v8::Local<v8::Value> buffer = v8::SharedArrayBuffer::New(
      v8::Isolate::GetCurrent(), v8::SharedArrayBuffer::NewBackingStore(
                                     data, size, release, new std::shared_ptr<void>(std::move(owner))));
  const auto value = reinterpret_cast<napi_value>(*buffer);

  // V8 does not count shared memory, and would let any amount of it wait for a collection.
  const auto uncount = [](auto env, void* bytes, void*) {
    int64_t total;
    napi_adjust_external_memory(env, -int64_t(bytes), &total);
  };
  Napi::MemoryManagement::AdjustExternalMemory(env, size);
  napi_add_finalizer(env, value, reinterpret_cast<void*>(size), uncount, nullptr, nullptr);
  return {env, value};
}

void ExportAllocation(Napi::Env env, Napi::Object exports) {
  exports["allocatePages"] = Napi::Function::New(env, Allocate);
  exports["reclaim"] = Napi::Function::New(env, Reclaim);
  exports["isExposable"] = Napi::Function::New(env, IsExposable);
}

}  // namespace ringlane
