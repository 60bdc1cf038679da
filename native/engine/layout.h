// The engine's copy of src/ring/layout.ts, which owns and documents these numbers.
// The addon exports each list, and a test compares them.
#pragma once

#include <cstdint>

// clang-format off
#define RINGLANE_WORDS(X) \
  X(SubmissionTail, 0) X(SubmissionHead, 32) X(CompletionTail, 64) X(CompletionHead, 96) \
  X(Owner, 128) X(Needs, 160) X(Life, 256) X(End, 320)
#define RINGLANE_COMMANDS(X) \
  X(Data, 1) X(Bulk, 2) X(Target, 3) X(Flush, 4) X(OpenUcx, 5) X(ConnectUcx, 6) X(Attach, 7) X(Close, 8) \
  X(Echo, 9)
#define RINGLANE_COMPLETIONS(X) \
  X(Data, 1) X(Chunk, 2) X(Arrived, 3) X(Sent, 4) X(Acked, 5) X(Goodbye, 6) X(Reply, 7) X(Probed, 8) \
  X(Ended, 9) X(Echo, 10)
#define RINGLANE_ENDINGS(X) X(Closed, 0) X(Disconnected, 1) X(Silent, 2) X(Protocol, 3) X(Failed, 4)
#define RINGLANE_STEP_FLAGS(X) X(Events, 1) X(Arm, 2) X(SendOnly, 4)
#define RINGLANE_STEP_RESULTS(X) \
  X(Polling, 1) X(Output, 2) X(Room, 4) X(Worked, 8) X(Published, 16) X(Taken, 32)
#define RINGLANE_LIVES(X) X(Running, 0) X(Ended, 1)
#define RINGLANE_BULK_ENDS(X) X(More, 0) X(Last, 1) X(Abandoned, 2)

#define RINGLANE_BULK_FIELDS(X) X(address) X(length) X(slot) X(end)
#define RINGLANE_TARGET_FIELDS(X) X(address) X(length) X(slot) X(sequence)
#define RINGLANE_FLUSH_FIELDS(X) X(goodbye)
#define RINGLANE_OPEN_UCX_FIELDS(X) X(address) X(length) X(capacity) X(pieceBytes) X(inboundLimit)
#define RINGLANE_CONNECT_UCX_FIELDS(X) X(address) X(length) X(capacity) X(remoteLink)
#define RINGLANE_ATTACH_FIELDS(X) \
  X(address) X(length) X(socket) X(overUcx) X(beatMs) X(timeoutMs) X(inboundLimit) X(outboundLimit)
// clang-format on

namespace ringlane {

#define RINGLANE_ENUMERATOR(name, value) name = value,
enum class Word : uint32_t { RINGLANE_WORDS(RINGLANE_ENUMERATOR) };
enum class Command : uint32_t { RINGLANE_COMMANDS(RINGLANE_ENUMERATOR) };
enum class Completion : uint32_t { RINGLANE_COMPLETIONS(RINGLANE_ENUMERATOR) };
enum class Ending : uint32_t { RINGLANE_ENDINGS(RINGLANE_ENUMERATOR) };
enum class Life : uint32_t { RINGLANE_LIVES(RINGLANE_ENUMERATOR) };
enum class BulkEnd : uint8_t { RINGLANE_BULK_ENDS(RINGLANE_ENUMERATOR) };
namespace step_flag {
enum : uint32_t { RINGLANE_STEP_FLAGS(RINGLANE_ENUMERATOR) };
}
namespace step_result {
enum : uint32_t { RINGLANE_STEP_RESULTS(RINGLANE_ENUMERATOR) };
}

#define RINGLANE_FIELD(name) double name;
struct BulkCommand {
  RINGLANE_BULK_FIELDS(RINGLANE_FIELD)
};
struct TargetCommand {
  RINGLANE_TARGET_FIELDS(RINGLANE_FIELD)
};
struct FlushCommand {
  RINGLANE_FLUSH_FIELDS(RINGLANE_FIELD)
};
struct OpenUcxCommand {
  RINGLANE_OPEN_UCX_FIELDS(RINGLANE_FIELD)
};
struct ConnectUcxCommand {
  RINGLANE_CONNECT_UCX_FIELDS(RINGLANE_FIELD)
};
struct AttachCommand {
  RINGLANE_ATTACH_FIELDS(RINGLANE_FIELD)
};

constexpr uint32_t kRecordHeaderBytes = 8;
constexpr uint32_t kMaxRecordBytes = 128 * 1024;
constexpr uint32_t kSlots = 8;

}  // namespace ringlane
