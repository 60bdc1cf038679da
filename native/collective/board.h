// Runs collectives among the ranks of one host, in the memory that src/protocol/board-layout.ts describes.
#pragma once

#include <atomic>
#include <deque>
#include <optional>
#include <unordered_map>

#include "base/poller.h"
#include "base/socket.h"
#include "collective/schedule.h"
#include "link/leader_ring.h"
#include "ring/completions.h"
#include "transport/backend.h"

namespace ringlane {

// One rank's place at one board. The application keeps the memory until it is gone.
class Board final : Pollable {
 public:
  Board(Poller& poller, Completions& completions, uint32_t id, const OpenBoardCommand& command,
        std::shared_ptr<Socket> bell);
  Board(const Board&) = delete;
  ~Board();

  // One that `resumes` takes the place of the schedule that was given up.
  void Add(std::unique_ptr<Schedule> schedule, bool resumes);
  // Runs steps until it must wait, or has had its turn. Returns whether it ran any.
  bool Advance();
  // The same for the application's one schedule, which it adds first unless `schedule` is null.
  Attempt Try(Schedule* schedule);
  // Asks for the bell, if it is waiting for other ranks. Call Advance again before sleeping.
  void AnnounceSleep();
  std::optional<LeaderRing>& ring() { return ring_; }

 private:
  using Round = std::atomic<uint64_t>;

  void OnReady(uint32_t) override {}
  uint8_t* Bank(uint32_t rank, uint64_t round) const;
  uint8_t* Locate(const Schedule& schedule, Operand operand, uint64_t round) const;
  // Returns false if the step must wait for another host.
  bool Cross(const Schedule& schedule, const ScheduleStep& step);
  void Arrive(const char* signature);
  bool AllHaveArrived();
  void Ring() const;
  void WithdrawSleep();
  void Finish(ScheduleEnd end, uint32_t rank = 0);
  std::atomic<uint32_t>& sleepers() const { return *reinterpret_cast<std::atomic<uint32_t>*>(memory_); }

  Poller& poller_;
  Completions& completions_;
  const uint32_t id_;
  uint8_t* const memory_;
  const uint32_t rank_, size_;
  const std::shared_ptr<Socket> bell_;
  std::deque<std::unique_ptr<Schedule>> schedules_;
  // The latest round at which this rank has arrived, and how many ranks are known to have done so too.
  uint64_t round_ = 0;
  uint32_t present_ = 0;
  uint64_t hash_ = 0;
  std::optional<LeaderRing> ring_;
  bool greeted_ = false;
  // While the application itself advances the board, it needs no completion for a schedule that ends well.
  bool attended_ = false;
  bool meeting_ = false;
  bool paused_ = false;
  bool sleeping_ = false;
};

class BoardHub final : public Hub {
 public:
  BoardHub(Poller& poller, Completions& completions) : poller_(poller), completions_(completions) {}

  void Open(uint32_t id, const OpenBoardCommand& command, std::shared_ptr<Socket> bell);
  void Run(uint32_t id, std::unique_ptr<Schedule> schedule, bool resumes);
  Attempt Try(uint32_t id, Schedule* schedule);
  Board* Find(uint32_t id);
  void Close(uint32_t id) { boards_.erase(id); }
  void CloseAll() { boards_.clear(); }

  bool Progress(Nanos now) override;
  Armed Arm(Nanos now) override;
  bool polling() const override { return awake_; }
  bool stalled() const override { return false; }

 private:
  Poller& poller_;
  Completions& completions_;
  std::unordered_map<uint32_t, Board> boards_;
  bool awake_ = false;
};

}  // namespace ringlane
