// Segments, as JavaScript sees them: a handle for each, and ArrayBuffers that keep theirs mapped.
#include "binding/binding.h"
#include "memory/move.h"
#include "memory/region_mapping.h"
#include "memory/streaming_copy.h"

namespace ringlane {
namespace {

Napi::Value CreateSegment(const Napi::CallbackInfo& call) {
  const auto segment =
      std::make_shared<Segment>(Size(call[0]), call[1].ToBoolean() ? &Quota::loans : &Quota::passing);
  return DescribeSegment(call.Env(), segment->Seal(call[2].ToBoolean()) ? segment : nullptr);
}

Napi::Value View(const Napi::CallbackInfo& call) {
  const auto segment = Share<Segment>(call[0]);
  const size_t offset = Size(call[1]), length = Size(call[2]);
  if (offset + length > segment->size()) throw std::out_of_range("a view must lie within its segment");
  return ExternalBuffer(call.Env(), segment->data() + offset, length, segment, call[3].ToBoolean());
}

Napi::Value ViewRegion(const Napi::CallbackInfo& call) {
  const auto region = std::static_pointer_cast<RegionMapping>(Share<Segment>(call[0]));
  const std::shared_ptr<uint8_t> pages = region->MakeView();
  return pages ? ExternalSharedBuffer(call.Env(), pages.get(), region->size(), pages)
               : call.Env().Undefined();
}

template <bool streaming>
void CopyInto(const Napi::CallbackInfo& call) {
  auto target = call[0].As<Napi::Uint8Array>(), source = call[2].As<Napi::Uint8Array>();
  const size_t at = Uint32(call[1]), length = source.ElementLength();
  if (at + length > target.ElementLength()) throw std::out_of_range("a copy must lie within its target");
  if (streaming) return StreamingCopy(target.Data() + at, source.Data(), length);
  Move(target.Data() + at, source.Data(), length, true);
}

}  // namespace

Napi::Value DescribeSegment(Napi::Env env, std::shared_ptr<Segment> segment) {
  if (!segment) return env.Undefined();
  Napi::Object object = Napi::Object::New(env);
  object["size"] = double(segment->size());
  object["fd"] = segment->file() ? segment->file()->get() : -1;
  object["handle"] = Hold(env, std::move(segment));
  return object;
}

void ExportSegment(Napi::Env, Napi::Object exports) {
  using Call = const Napi::CallbackInfo&;
  Define(exports, "createSegment", CreateSegment);
  Define(exports, "streamingCopy", CopyInto<true>);
  Define(exports, "copy", CopyInto<false>);
  Define(exports, "view", View);
  Define(exports, "viewRegion", ViewRegion);
  Define(exports, "written", [](Call call) {
    return Napi::Boolean::New(call.Env(), Share<Segment>(call[0])->Written(Size(call[1])));
  });
  Define(exports, "revert", [](Call call) { Share<Segment>(call[0])->Revert(Size(call[1])); });
  Define(exports, "fileOf", [](Call call) { return Hold(call.Env(), Share<Segment>(call[0])->file()); });
  Define(exports, "closeFile", [](Call call) { Share<Segment>(call[0])->CloseFile(); });
  Define(exports, "discard",
         [](Call call) { Share<Segment>(call[0])->Discard(Size(call[1]), Size(call[2])); });
  Define(exports, "retire", [](Call call) { Share<Segment>(call[0])->Retire(); });
}

}  // namespace ringlane
