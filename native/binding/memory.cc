// Shared memory, as JavaScript sees it: a handle for each mapping, and ArrayBuffers that keep theirs mapped.
#include "binding/binding.h"
#include "memory/streaming_copy.h"
#include "ucx/ucx.h"

namespace ringlane {
namespace {

using Owner = std::shared_ptr<Mapping>;

Owner& OwnerOf(const Napi::Value& handle) {
  void* owner;
  if (napi_unwrap(handle.Env(), handle, &owner) != napi_ok) throw std::invalid_argument("that is no mapping");
  return *static_cast<Owner*>(owner);
}

// UCX writes every page of what it allocates, which takes too long for the event loop if there are many.
class Allocator final : public Napi::AsyncWorker {
 public:
  explicit Allocator(const Napi::CallbackInfo& call)
      : AsyncWorker(call.Env(), "ringlane"), settings_(Text(call[0])), size_(Size(call[1])) {}

  const Napi::Promise::Deferred result{Env()};

 private:
  void Execute() override { mapping_ = AllocateShared(settings_, size_); }
  void OnOK() override { result.Resolve(WrapMapping(Env(), std::move(mapping_))); }
  void OnError(const Napi::Error& error) override { result.Reject(error.Value()); }

  const std::string settings_;
  const size_t size_;
  Owner mapping_;
};

Napi::Value AllocateLater(const Napi::CallbackInfo& call) {
  auto* allocator = new Allocator(call);
  allocator->Queue();
  return allocator->result.Promise();
}

Napi::Value View(const Napi::CallbackInfo& call) {
  const Owner& mapping = OwnerOf(call[0]);
  const size_t offset = Size(call[1]), length = Size(call[2]);
  if (offset + length > mapping->size()) throw std::out_of_range("a view must lie within its mapping");
  return ExternalBuffer(call.Env(), mapping->data() + offset, length, mapping);
}

void CopyStreaming(const Napi::CallbackInfo& call) {
  auto target = call[0].As<Napi::Uint8Array>(), source = call[2].As<Napi::Uint8Array>();
  const size_t at = Uint32(call[1]), length = source.ElementLength();
  if (at + length > target.ElementLength()) throw std::out_of_range("a copy must lie within its target");
  StreamingCopy(target.Data() + at, source.Data(), length);
}

}  // namespace

Napi::Value WrapMapping(Napi::Env env, std::shared_ptr<Mapping> mapping) {
  if (!mapping) return env.Undefined();
  Napi::Object object = Napi::Object::New(env);
  object["size"] = double(mapping->size());
  object["key"] = Napi::Buffer<char>::Copy(env, mapping->key().data(), mapping->key().size());
  Napi::Object handle = Napi::Object::New(env);
  const auto release = [](auto, void* owner, void*) { delete static_cast<Owner*>(owner); };
  napi_wrap(env, handle, new Owner(std::move(mapping)), release, nullptr, nullptr);
  object["handle"] = handle;
  return object;
}

void ExportMemory(Napi::Env env, Napi::Object exports) {
  exports["allocate"] = Napi::Function::New(env, [](const Napi::CallbackInfo& call) {
    return WrapMapping(call.Env(), AllocateShared(Text(call[0]), Size(call[1])));
  });
  exports["allocateLater"] = Napi::Function::New(env, AllocateLater);
  exports["streamingCopy"] = Napi::Function::New(env, CopyStreaming);
  exports["view"] = Napi::Function::New(env, View);
  exports["unregister"] = Napi::Function::New(
      env, [](const Napi::CallbackInfo& call) { OwnerOf(call[0])->registration.reset(); });
  exports["retire"] =
      Napi::Function::New(env, [](const Napi::CallbackInfo& call) { OwnerOf(call[0])->Retire(); });
}

}  // namespace ringlane
