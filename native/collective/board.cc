#include "collective/board.h"

#include <sys/epoll.h>

#include <cstring>

#include "memory/move.h"

namespace ringlane {
namespace {

// A turn is long enough for a round of a large collective, and short enough to hold up no link.
constexpr size_t kBoardTurnBytes = 1024 * 1024;

struct BankHeader {
  std::atomic<uint64_t> round;
  uint64_t hash;
};
static_assert(sizeof(BankHeader) == board_layout::DataAt);

BankHeader& HeaderOf(uint8_t* bank) { return *reinterpret_cast<BankHeader*>(bank); }

}  // namespace

Board::Board(Poller& poller, Completions& completions, uint32_t id, const OpenBoardCommand& command,
             std::shared_ptr<Socket> bell)
    : poller_(poller),
      completions_(completions),
      id_(id),
      memory_(reinterpret_cast<uint8_t*>(uintptr_t(command.address))),
      rank_(command.rank),
      size_(command.size),
      bell_(std::move(bell)) {
  // All the ranks share one socket and no sleeper reads it, so one write wakes them all.
  poller_.Add(bell_->fd(), EPOLLIN | EPOLLET, this);
}

Board::~Board() {
  WithdrawSleep();
  poller_.Remove(bell_->fd());
}

void Board::Add(std::unique_ptr<Schedule> schedule, bool resumes) {
  schedules_.insert(resumes ? schedules_.begin() : schedules_.end(), std::move(schedule));
  paused_ &= !resumes;
}

uint8_t* Board::Bank(uint32_t rank, uint64_t round) const {
  return memory_ + board_layout::HeaderBytes + (2 * size_t(rank) + round % 2) * board_layout::BankBytes;
}

uint8_t* Board::Locate(const Schedule& schedule, Operand operand, uint64_t round) const {
  const int space = operand.space;
  return (space >= 0 ? schedule.buffers[space].data : Bank(~space, round) + board_layout::DataAt) +
         size_t(operand.offset);
}

bool Board::Advance() {
  bool ran = false;
  for (size_t moved = 0; !schedules_.empty() && !paused_ && moved < kBoardTurnBytes; ran = true) {
    Schedule& schedule = *schedules_.front();
    if (schedule.next == schedule.steps.size()) {
      Finish(ScheduleEnd::Done);
      continue;
    }
    const ScheduleStep& step = schedule.steps[schedule.next];
    const auto to = [&] { return Locate(schedule, step.to, round_ + 1); };
    const auto from = [&](Operand operand) { return Locate(schedule, operand, round_); };
    switch (StepKind(uint32_t(step.kind))) {
      case StepKind::Copy:
        Move(to(), from(step.left), step.length);
        break;
      case StepKind::Combine:
        Combine(schedule.arithmetic, to(), from(step.left), from(step.right), step.length);
        break;
      case StepKind::Accumulate:
        Combine(schedule.arithmetic, to(), to(), from(step.right), step.length);
        break;
      case StepKind::Divide:
        Divide(schedule.arithmetic.type, to(), step.value, step.length);
        break;
      case StepKind::Put:
        memcpy(to(), &step.value, sizeof step.value);
        break;
      case StepKind::Expect:
        if (memcmp(from(step.left), &step.value, sizeof step.value) == 0) break;
        Finish(ScheduleEnd::Unexpected);
        return true;
      case StepKind::Meet:
        if (!meeting_) {
          Arrive(schedule.signature);
          ran = true;
        }
        if (!AllHaveArrived()) return ran;
        meeting_ = false;
        WithdrawSleep();
        for (uint32_t rank = 0; rank < size_; rank++) {
          if (HeaderOf(Bank(rank, round_)).hash == hash_) continue;
          Finish(ScheduleEnd::Mismatch, rank);
          return true;
        }
        break;
      case StepKind::Greet:
      case StepKind::Send:
      case StepKind::Receive:
      case StepKind::ReceiveCombine: {
        const bool greeted = greeted_;
        if (!Cross(schedule, step)) return ran || greeted != greeted_;
      }
    }
    moved += step.length;
    schedule.next++;
  }
  return ran;
}

bool Board::Cross(const Schedule& schedule, const ScheduleStep& step) {
  const auto kind = StepKind(uint32_t(step.kind));
  if (kind == StepKind::Greet) {
    const std::string text = std::to_string(schedule.number) + ' ' + schedule.signature;
    greeted_ = greeted_ || ring_->Send(PieceKind::Greeting, text);
    if (!greeted_ || !ring_->TakeGreeting(text)) return false;
    greeted_ = false;
    return true;
  }
  const uint8_t* left = Locate(schedule, step.left, round_);
  if (kind == StepKind::Send)
    return ring_->Send(PieceKind::Data, {reinterpret_cast<const char*>(left), size_t(step.length)});
  const uint8_t* piece = ring_->Front(step.length);
  if (!piece) return false;
  uint8_t* to = Locate(schedule, step.to, round_ + 1);
  if (kind == StepKind::Receive)
    Move(to, piece, step.length);
  else
    Combine(schedule.arithmetic, to, left, piece, step.length);
  ring_->Pop();
  return true;
}

Attempt Board::Try(Schedule* schedule) {
  if (schedule) schedules_.emplace_back(schedule);
  if (schedules_.empty()) return Attempt::Left;
  attended_ = true;
  Advance();
  attended_ = false;
  if (paused_) return Attempt::Left;
  return schedules_.empty() ? Attempt::Done : Attempt::Waiting;
}

void Board::Arrive(const char* signature) {
  uint8_t* bank = Bank(rank_, ++round_);
  hash_ = std::hash<std::string_view>()(signature);
  if (std::exchange(HeaderOf(bank).hash, hash_) != hash_)
    strcpy(reinterpret_cast<char*>(bank + board_layout::SignatureAt), signature);
  meeting_ = true;
  present_ = 0;
  // Publishes the bank. It is sequentially consistent, as are the loads of the rounds and the count of
  // sleepers. So of the ranks that arrive last, one sees them all; and either that one sees a sleeper, or the
  // sleeper sees it.
  HeaderOf(bank).round.store(round_);
  if (AllHaveArrived() && sleepers().load() > 0) Ring();
}

bool Board::AllHaveArrived() {
  while (present_ < size_ && HeaderOf(Bank(present_, round_)).round.load() == round_) present_++;
  return present_ == size_;
}

// Emptying the socket first keeps room for the write.
void Board::Ring() const {
  bell_->Clear();
  bell_->Ring();
}

void Board::AnnounceSleep() {
  if (meeting_ && !std::exchange(sleeping_, true)) sleepers()++;
}

void Board::WithdrawSleep() {
  if (std::exchange(sleeping_, false)) sleepers()--;
}

void Board::Finish(ScheduleEnd end, uint32_t rank) {
  // First, because the application may rely on its memory as soon as it hears.
  schedules_.pop_front();
  paused_ = end != ScheduleEnd::Done;
  if (paused_ || !attended_)
    completions_.Post(Completion::Ran, id_, {double(end), double(round_), double(rank)});
}

void BoardHub::Open(uint32_t id, const OpenBoardCommand& command, std::shared_ptr<Socket> bell) {
  boards_.try_emplace(id, poller_, completions_, id, command, std::move(bell));
}

Board* BoardHub::Find(uint32_t id) {
  const auto found = boards_.find(id);
  return found == boards_.end() ? nullptr : &found->second;
}

void BoardHub::Run(uint32_t id, std::unique_ptr<Schedule> schedule, bool resumes) {
  Board* board = Find(id);
  if (!board) return;
  board->Add(std::move(schedule), resumes);
  board->Advance();
  awake_ = true;
}

Attempt BoardHub::Try(uint32_t id, Schedule* schedule) {
  Board* board = Find(id);
  const Attempt attempt = board ? board->Try(schedule) : Attempt::Refused;
  awake_ |= attempt == Attempt::Waiting;
  return attempt;
}

bool BoardHub::Progress(Nanos) {
  bool worked = false;
  for (auto& [id, board] : boards_) worked |= board.Advance();
  awake_ |= worked;
  return worked;
}

Hub::Armed BoardHub::Arm(Nanos now) {
  for (auto& [id, board] : boards_) board.AnnounceSleep();
  awake_ = false;
  return {Progress(now), 0};
}

}  // namespace ringlane
