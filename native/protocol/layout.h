// The engine's copy of src/protocol/engine-layout.ts and its neighbours, which own and document these
// numbers. The addon exports each list, and a test compares them.
#pragma once

#include <cstdint>

// clang-format off
#define RINGLANE_WORDS(X) \
  X(SubmissionTail, 0) X(SubmissionHead, 32) X(CompletionTail, 64) X(CompletionHead, 96) \
  X(Owner, 128) X(Needs, 160) X(Life, 256) X(OverdueAt, 258) X(ThawedAt, 260) X(End, 320)
#define RINGLANE_COMMANDS(X) \
  X(Data, 1) X(Bulk, 2) X(Target, 3) X(Flush, 4) X(OpenUcx, 5) X(ConnectUcx, 6) X(Attach, 7) X(Close, 8) \
  X(Echo, 9) X(Map, 10) X(UseRings, 11) X(Offer, 12) X(UseRma, 13) X(Expose, 14) X(Revoke, 15) X(Access, 16) \
  X(OpenBoard, 17) X(Run, 18) X(CloseBoard, 19) X(JoinRing, 20)
#define RINGLANE_COMPLETIONS(X) \
  X(Data, 1) X(Chunk, 2) X(Arrived, 3) X(Sent, 4) X(Acked, 5) X(Goodbye, 6) X(Reply, 7) X(Probed, 8) \
  X(Ended, 9) X(Echo, 10) X(Mapped, 11) X(Moved, 12) X(Accessed, 13) X(Revoked, 14) X(Withdrawn, 15) \
  X(Counted, 16) X(Unregistered, 17) X(Ran, 18) X(Greeted, 19)
#define RINGLANE_ENDINGS(X) X(Closed, 0) X(Disconnected, 1) X(Silent, 2) X(Protocol, 3) X(Failed, 4) X(Dropped, 5)
#define RINGLANE_STEP_FLAGS(X) X(Events, 1) X(Arm, 2) X(SendOnly, 4)
#define RINGLANE_STEP_RESULTS(X) \
  X(Polling, 1) X(Output, 2) X(Room, 4) X(Worked, 8) X(Published, 16) X(Taken, 32)
#define RINGLANE_LIVES(X) X(Running, 0) X(Ended, 1)
#define RINGLANE_BULK_ENDS(X) X(More, 0) X(Last, 1) X(Abandoned, 2)
#define RINGLANE_WAKES(X) X(Bell, 0) X(Events, 1) X(Peers, 2)
#define RINGLANE_UCX_FEATURES(X) X(Rma, 1) X(Polled, 2)
#define RINGLANE_VERBS(X) X(Attach, 0) X(Detach, 1) X(Get, 2) X(Put, 3) X(FetchAdd, 4) X(CompareSwap, 5)
#define RINGLANE_OUTCOMES(X) X(Done, 0) X(Closed, 1) X(OutOfBounds, 2) X(ReadOnly, 3) X(TooMany, 4) X(Revoked, 5)
#define RINGLANE_PATHS(X) X(Served, 0) X(Mapped, 1) X(OneSided, 2)
#define RINGLANE_REGION_STATUSES(X) X(Unmapped, 0) X(Open, 1) X(Closed, 2)
#define RINGLANE_REMOTE_LIMITS(X) X(ServedBytes, 65536) X(Attachments, 4096)
#define RINGLANE_PEER_WORDS(X) X(Tail, 0) X(Busy, 32) X(End, 64) X(Next, 72)
#define RINGLANE_LINK_WORDS(X) X(Cursor, 0) X(Position, 1) X(Written, 2) X(Reserved, 3) X(Moves, 4)
#define RINGLANE_PEER_RING(X) \
  X(ControlBytes, 4096) X(Blocks, 8) X(BlockBytes, 135168) X(BlockShift, 18) X(OffsetMask, 0x3ffff) \
  X(PositionMask, 0x1ffff8) X(EpochShift, 21) X(Sleeping, 1) X(Held, 4) X(Taking, 2) \
  X(BulkFrame, 64) X(BulkBytes, 65536)
#define RINGLANE_BOARD_LAYOUT(X) \
  X(HeaderBytes, 4096) X(BankBytes, 524480) X(DataAt, 16) X(SignatureAt, 524352) X(SignatureBytes, 128)
#define RINGLANE_PIECE_LIMITS(X) X(Bytes, 65536) X(Burst, 16) X(Window, 32)
#define RINGLANE_STEP_KINDS(X) \
  X(Copy, 0) X(Combine, 1) X(Accumulate, 2) X(Divide, 3) X(Put, 4) X(Expect, 5) X(Meet, 6) X(Greet, 7) X(Send, 8) \
  X(Receive, 9) X(ReceiveCombine, 10)
#define RINGLANE_ATTEMPTS(X) X(Done, 0) X(Waiting, 1) X(Left, 2) X(Refused, 3)
#define RINGLANE_SCHEDULE_ENDS(X) X(Done, 0) X(Unexpected, 1) X(Mismatch, 2)
#define RINGLANE_ELEMENT_TYPES(X) \
  X(Int8Array, 0) X(Uint8Array, 1) X(Uint8ClampedArray, 2) X(Int16Array, 3) X(Uint16Array, 4) X(Int32Array, 5) \
  X(Uint32Array, 6) X(BigInt64Array, 7) X(BigUint64Array, 8) X(Float16Array, 9) X(Float32Array, 10) X(Float64Array, 11)
#define RINGLANE_OPERATORS(X) X(Sum, 0) X(Product, 1) X(Minimum, 2) X(Maximum, 3) X(And, 4) X(Or, 5) X(Xor, 6)

#define RINGLANE_BULK_FIELDS(X) X(address) X(length) X(slot) X(end)
#define RINGLANE_TARGET_FIELDS(X) X(address) X(length) X(slot) X(sequence)
#define RINGLANE_FLUSH_FIELDS(X) X(goodbye)
#define RINGLANE_OPEN_UCX_FIELDS(X) \
  X(address) X(length) X(capacity) X(pieceBytes) X(inboundLimit) X(features) X(worker)
#define RINGLANE_CONNECT_UCX_FIELDS(X) X(address) X(length) X(capacity) X(remoteLink)
#define RINGLANE_ATTACH_FIELDS(X) \
  X(address) X(length) X(socket) X(tls) X(overUcx) X(beatMs) X(timeoutMs) X(inboundLimit) X(outboundLimit) \
  X(peerTimeoutMs) X(offeredAt) X(clockOffset)
#define RINGLANE_SEGMENT_FIELDS(X) X(address) X(length) X(segment)
#define RINGLANE_USE_RINGS_FIELDS(X) X(inbound) X(outbound) X(words) X(bell)
#define RINGLANE_USE_RMA_FIELDS(X) X(holdMs) X(atomics)
#define RINGLANE_EXPOSE_FIELDS(X) X(address) X(length) X(start) X(size) X(writable)
#define RINGLANE_REVOKE_FIELDS(X) X(address) X(length)
#define RINGLANE_ACCESS_FIELDS(X) X(address) X(length) X(verb) X(request) X(attachment) X(offset)
#define RINGLANE_OPEN_BOARD_FIELDS(X) X(address) X(rank) X(size) X(bell)
#define RINGLANE_RUN_FIELDS(X) X(schedule) X(resumes) X(number)
#define RINGLANE_JOIN_RING_FIELDS(X) X(key) X(previous) X(next)
// clang-format on

namespace ringlane {

#define RINGLANE_ENUMERATOR(name, value) name = value,
enum class Word : uint32_t { RINGLANE_WORDS(RINGLANE_ENUMERATOR) };
enum class Command : uint32_t { RINGLANE_COMMANDS(RINGLANE_ENUMERATOR) };
enum class Completion : uint32_t { RINGLANE_COMPLETIONS(RINGLANE_ENUMERATOR) };
enum class Ending : uint32_t { RINGLANE_ENDINGS(RINGLANE_ENUMERATOR) };
enum class Life : uint32_t { RINGLANE_LIVES(RINGLANE_ENUMERATOR) };
enum class BulkEnd : uint8_t { RINGLANE_BULK_ENDS(RINGLANE_ENUMERATOR) };
enum class Wake : uint32_t { RINGLANE_WAKES(RINGLANE_ENUMERATOR) };
enum class PeerWord : uint32_t { RINGLANE_PEER_WORDS(RINGLANE_ENUMERATOR) };
enum class LinkWord : uint32_t { RINGLANE_LINK_WORDS(RINGLANE_ENUMERATOR) };
enum class Verb : uint32_t { RINGLANE_VERBS(RINGLANE_ENUMERATOR) };
enum class Outcome : uint32_t { RINGLANE_OUTCOMES(RINGLANE_ENUMERATOR) };
enum class Path : uint32_t { RINGLANE_PATHS(RINGLANE_ENUMERATOR) };
enum class RegionStatus : uint32_t { RINGLANE_REGION_STATUSES(RINGLANE_ENUMERATOR) };
enum class StepKind : uint32_t { RINGLANE_STEP_KINDS(RINGLANE_ENUMERATOR) };
enum class ScheduleEnd : uint32_t { RINGLANE_SCHEDULE_ENDS(RINGLANE_ENUMERATOR) };
enum class ElementType : uint32_t { RINGLANE_ELEMENT_TYPES(RINGLANE_ENUMERATOR) };
enum class Operator : uint32_t { RINGLANE_OPERATORS(RINGLANE_ENUMERATOR) };
enum class Attempt : uint32_t { RINGLANE_ATTEMPTS(RINGLANE_ENUMERATOR) };
namespace piece_limit {
enum : uint32_t { RINGLANE_PIECE_LIMITS(RINGLANE_ENUMERATOR) };
}
namespace board_layout {
enum : uint32_t { RINGLANE_BOARD_LAYOUT(RINGLANE_ENUMERATOR) };
}
namespace remote_limit {
enum : uint32_t { RINGLANE_REMOTE_LIMITS(RINGLANE_ENUMERATOR) };
}
namespace ucx_feature {
enum : uint32_t { RINGLANE_UCX_FEATURES(RINGLANE_ENUMERATOR) };
}
namespace peer_ring {
enum : uint32_t { RINGLANE_PEER_RING(RINGLANE_ENUMERATOR) };
}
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
struct SegmentCommand {
  RINGLANE_SEGMENT_FIELDS(RINGLANE_FIELD)
};
struct UseRingsCommand {
  RINGLANE_USE_RINGS_FIELDS(RINGLANE_FIELD)
};
struct UseRmaCommand {
  RINGLANE_USE_RMA_FIELDS(RINGLANE_FIELD)
};
struct ExposeCommand {
  RINGLANE_EXPOSE_FIELDS(RINGLANE_FIELD)
};
struct RevokeCommand {
  RINGLANE_REVOKE_FIELDS(RINGLANE_FIELD)
};
struct AccessCommand {
  RINGLANE_ACCESS_FIELDS(RINGLANE_FIELD)
};
struct OpenBoardCommand {
  RINGLANE_OPEN_BOARD_FIELDS(RINGLANE_FIELD)
};
struct JoinRingCommand {
  RINGLANE_JOIN_RING_FIELDS(RINGLANE_FIELD)
};
struct RunCommand {
  RINGLANE_RUN_FIELDS(RINGLANE_FIELD)
};

constexpr uint32_t kStepNumbers = 9;
constexpr uint32_t kRecordHeaderBytes = 8;
constexpr uint32_t kMaxRecordBytes = 128 * 1024;
constexpr uint32_t kSlots = 8;
constexpr uint64_t kRegionMappings = uint64_t(1) << 32;

}  // namespace ringlane
