#include "binding/binding.h"
#include "protocol/layout.h"
#include "ucx/ucx.h"

namespace ringlane {
namespace {

Napi::Object Layout(Napi::Env env) {
  Napi::Object layout = Napi::Object::New(env), table;
#define RINGLANE_ENTRY(name, value) table[#name] = value;
#define RINGLANE_TABLE(name, LIST)               \
  layout[name] = table = Napi::Object::New(env); \
  LIST(RINGLANE_ENTRY)
  RINGLANE_TABLE("Word", RINGLANE_WORDS)
  RINGLANE_TABLE("Command", RINGLANE_COMMANDS)
  RINGLANE_TABLE("Completion", RINGLANE_COMPLETIONS)
  RINGLANE_TABLE("Ending", RINGLANE_ENDINGS)
  RINGLANE_TABLE("StepFlag", RINGLANE_STEP_FLAGS)
  RINGLANE_TABLE("StepResult", RINGLANE_STEP_RESULTS)
  RINGLANE_TABLE("Life", RINGLANE_LIVES)
  RINGLANE_TABLE("BulkEnd", RINGLANE_BULK_ENDS)
  RINGLANE_TABLE("Wake", RINGLANE_WAKES)
  RINGLANE_TABLE("UcxFeature", RINGLANE_UCX_FEATURES)
  RINGLANE_TABLE("Verb", RINGLANE_VERBS)
  RINGLANE_TABLE("Outcome", RINGLANE_OUTCOMES)
  RINGLANE_TABLE("Path", RINGLANE_PATHS)
  RINGLANE_TABLE("RegionStatus", RINGLANE_REGION_STATUSES)
  RINGLANE_TABLE("RemoteLimit", RINGLANE_REMOTE_LIMITS)
  RINGLANE_TABLE("PeerWord", RINGLANE_PEER_WORDS)
  RINGLANE_TABLE("LinkWord", RINGLANE_LINK_WORDS)
  RINGLANE_TABLE("PeerRing", RINGLANE_PEER_RING)
  RINGLANE_TABLE("BoardLayout", RINGLANE_BOARD_LAYOUT)
  RINGLANE_TABLE("PieceLimit", RINGLANE_PIECE_LIMITS)
  RINGLANE_TABLE("Attempt", RINGLANE_ATTEMPTS)
  RINGLANE_TABLE("StepKind", RINGLANE_STEP_KINDS)
  RINGLANE_TABLE("ScheduleEnd", RINGLANE_SCHEDULE_ENDS)
  RINGLANE_TABLE("ElementType", RINGLANE_ELEMENT_TYPES)
  RINGLANE_TABLE("Operator", RINGLANE_OPERATORS)
#define RINGLANE_NAME(name) #name " "
#define RINGLANE_FIELDS(command, LIST) table[uint32_t(Command::command)] = LIST(RINGLANE_NAME);
  layout["COMMAND_FIELDS"] = table = Napi::Object::New(env);
  RINGLANE_FIELDS(Bulk, RINGLANE_BULK_FIELDS)
  RINGLANE_FIELDS(Target, RINGLANE_TARGET_FIELDS)
  RINGLANE_FIELDS(Flush, RINGLANE_FLUSH_FIELDS)
  RINGLANE_FIELDS(OpenUcx, RINGLANE_OPEN_UCX_FIELDS)
  RINGLANE_FIELDS(ConnectUcx, RINGLANE_CONNECT_UCX_FIELDS)
  RINGLANE_FIELDS(Attach, RINGLANE_ATTACH_FIELDS)
  RINGLANE_FIELDS(Map, RINGLANE_SEGMENT_FIELDS)
  RINGLANE_FIELDS(UseRings, RINGLANE_USE_RINGS_FIELDS)
  RINGLANE_FIELDS(Offer, RINGLANE_SEGMENT_FIELDS)
  RINGLANE_FIELDS(UseRma, RINGLANE_USE_RMA_FIELDS)
  RINGLANE_FIELDS(Expose, RINGLANE_EXPOSE_FIELDS)
  RINGLANE_FIELDS(Revoke, RINGLANE_REVOKE_FIELDS)
  RINGLANE_FIELDS(Access, RINGLANE_ACCESS_FIELDS)
  RINGLANE_FIELDS(OpenBoard, RINGLANE_OPEN_BOARD_FIELDS)
  RINGLANE_FIELDS(Run, RINGLANE_RUN_FIELDS)
  RINGLANE_FIELDS(JoinRing, RINGLANE_JOIN_RING_FIELDS)
  layout["STEP_NUMBERS"] = kStepNumbers;
  layout["REGION_MAPPINGS"] = double(kRegionMappings);
  layout["RECORD_HEADER_BYTES"] = kRecordHeaderBytes;
  layout["MAX_RECORD_BYTES"] = kMaxRecordBytes;
  layout["SLOTS"] = kSlots;
  return layout;
}

Napi::Object Init(Napi::Env env, Napi::Object exports) {
  exports["layout"] = Layout(env);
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
  ExportAlarm(env, exports);
  ExportAllocation(env, exports);
  ExportArrayBuffer(env, exports);
  ExportEngine(env, exports);
  ExportLoopEnd(env, exports);
  ExportMemory(env, exports);
  ExportSystem(env, exports);
  ExportTls(env, exports);
  ExportCollective(env, exports);
  return exports;
}

}  // namespace

NODE_API_MODULE(ringlane, Init)

}  // namespace ringlane
