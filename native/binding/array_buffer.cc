// ArrayBuffers that only ringlane can detach. Node-API has none, so this file calls V8. Its calls are the
// same, to the linker, in Node 20, 22, 24 and 26.
//
// User code never gets ringlane's own ArrayBuffer of a ring or a segment. It gets a second one over the same
// bytes (src/memory/lent.ts), which ringlane detaches before the memory is used again. That one and the slabs
// are locked, so that nothing else can detach them. From Node 24 the lock is a detach key, and before that it
// is a DetachableFlag.
#include <v8-isolate.h>

#include "binding/binding.h"

namespace ringlane {
namespace {

using Store = std::shared_ptr<v8::BackingStore>;

// Before Node 24, the process aborts when a byte stream or `transfer` meets a detach key. What those Nodes do
// respect is the flag that V8 clears for WebAssembly's memory. No call sets it, so this finds it in the
// object: bit 1 of the word two places after the pointer to the bytes.
//
// It looks in a probe object, and checks that V8 then agrees. If V8 does not, the addon refuses to load.
class DetachableFlag {
 public:
  explicit DetachableFlag(Napi::Env env) {
    if (Napi::VersionManagement::GetNodeVersion(env)->major >= 24) return;
    auto probe = Napi::ArrayBuffer::New(env, 8);
    const void* bytes = probe.Data();
    for (size_t at = 0; at <= kLastPlace && !exists(); at += 4) {
      if (memcmp(Fields(probe) + at, &bytes, sizeof bytes) == 0) offset_ = at + 2 * sizeof bytes;
    }
    if (exists()) Set(probe, false);
    if (Local<v8::ArrayBuffer>(probe)->IsDetachable()) throw std::runtime_error("unknown build of V8");
  }

  bool exists() const { return offset_ != 0; }

  void Set(napi_value buffer, bool detachable) const {
    uint8_t& flags = Fields(buffer)[offset_];
    flags = detachable ? flags | kBit : flags & ~kBit;
  }

 private:
  static constexpr size_t kLastPlace = 56;
  static constexpr uint8_t kBit = 2;

  // A handle points to the object's address plus 1. The object moves only when something allocates.
  static uint8_t* Fields(napi_value buffer) { return *reinterpret_cast<uint8_t**>(buffer) - 1; }

  size_t offset_ = 0;
};

const DetachableFlag& Flag(Napi::Env env) {
  static const DetachableFlag flag(env);
  return flag;
}

// Whatever detaches for JavaScript has `undefined` as its key.
void SetDetachable(Napi::Value buffer, bool detachable) {
  const Napi::Env env = buffer.Env();
  if (!buffer.IsArrayBuffer()) throw std::invalid_argument("that is no ArrayBuffer");
  if (Flag(env).exists()) return Flag(env).Set(buffer, detachable);
  Local<v8::ArrayBuffer>(buffer)->SetDetachKey(Local<v8::Value>(detachable ? env.Undefined() : env.Null()));
}

Napi::Value Wrap(Napi::Env env, Store store) {
  const v8::Local<v8::Value> buffer = v8::ArrayBuffer::New(v8::Isolate::GetCurrent(), std::move(store));
  return {env, reinterpret_cast<napi_value>(*buffer)};
}

Napi::Value Alias(const Napi::CallbackInfo& call) {
  // Not by `As`, which would fetch all that follows a second time.
  if (!call[0].IsTypedArray()) throw std::invalid_argument("that is no typed array");
  const auto view = Local<v8::ArrayBufferView>(call[0]);
  const Store original = view->Buffer()->GetBackingStore();
  uint8_t* const data = static_cast<uint8_t*>(original->Data()) + view->ByteOffset();
  const Napi::Value buffer = ExternalBuffer(call.Env(), data, view->ByteLength(), original, false);
  SetDetachable(buffer, false);
  return buffer;
}

void Detach(const Napi::CallbackInfo& call) {
  SetDetachable(call[0], true);
  Local<v8::ArrayBuffer>(call[0])->Detach({}).Check();
}

}  // namespace

// V8 starts a collection for each 64 MiB of new buffers, unless they have its empty deleter. So the owner is
// held by the shared pointer's deleter. That runs on any thread, once nothing has the memory: Node-API's
// finalizer would run as soon as the buffer's first thread ended.
Napi::Value ExternalBuffer(Napi::Env env, void* data, size_t size, std::shared_ptr<void> owner,
                           bool counted) {
  const v8::BackingStore::DeleterCallback nothing = [](void*, size_t, void*) {};
  auto store = v8::ArrayBuffer::NewBackingStore(data, size,
                                                counted ? nothing : v8::BackingStore::EmptyDeleter, nullptr);
  return Wrap(env, Store(store.release(), [owner](v8::BackingStore* made) { delete made; }));
}

void ExportArrayBuffer(Napi::Env env, Napi::Object exports) {
  Flag(env);
  exports["lock"] =
      Napi::Function::New(env, [](const Napi::CallbackInfo& call) { SetDetachable(call[0], false); });
  exports["alias"] = Napi::Function::New(env, Alias);
  exports["detach"] = Napi::Function::New(env, Detach);
}

}  // namespace ringlane
