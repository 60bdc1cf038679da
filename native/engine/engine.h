// Moves bytes between the rings and the links. Whichever thread owns it for the moment runs Step.
//
// A step always drains both the submission ring and the transports. What cannot go on waits in a queue that
// the windows bound, so a full ring or a stuck peer stops nobody else. Small messages that are queued for one
// peer leave as one UCX message or one socket write.
#pragma once

#include <unordered_map>

#include "collective/board.h"
#include "link/link.h"

namespace ringlane {

class Engine {
 public:
  Engine(uint8_t* memory, uint32_t ring_bytes);

  // Takes step_flag bits and returns step_result bits. It never blocks.
  uint32_t Step(uint32_t flags);
  // Advances one board and nothing else: see Board::Try. Unless it refuses, it takes the schedule.
  Attempt TrySchedule(uint32_t board, Schedule* schedule);
  // Carries out the commands that wait, and then see Link::WriteThrough.
  bool WriteThrough(uint32_t link, const uint8_t* bytes, size_t length, uint8_t slot, BulkEnd end);
  // Drops every link. Later steps do nothing.
  void Shutdown();

  bool has_completions() const { return word(Word::CompletionTail) != word(Word::CompletionHead); }
  int events_fd() const { return context_.poller.fd(); }
  int progress_bell() const { return progress_bell_.get(); }
  int application_bell() const { return application_bell_.get(); }
  // Any thread may use these.
  void SetBlocked(bool blocked);
  Parcels& given() { return context_.given; }
  Parcels& mapped() { return context_.mapped; }

 private:
  Counter& word(Word index) const { return reinterpret_cast<Counter*>(memory_)[uint32_t(index)]; }
  std::atomic<double>& time(Word index) const { return reinterpret_cast<std::atomic<double>&>(word(index)); }
  uint32_t OwnedStep(uint32_t flags);
  bool ExecuteAll();
  void Execute(Command command, uint32_t id, const uint8_t* payload, uint32_t length);
  template <typename Fields>
  void SetUp(void (Engine::*step)(uint32_t, const Fields&), uint32_t id, const uint8_t* payload);
  void OpenUcx(uint32_t id, const OpenUcxCommand& command);
  void ConnectUcx(uint32_t id, const ConnectUcxCommand& command);
  void Attach(uint32_t id, const AttachCommand& command);
  void UseRma(uint32_t id, const UseRmaCommand& command);
  void OpenBoard(uint32_t id, const OpenBoardCommand& command);
  void Revoke(std::string_view token);
  void DiscardCommands();
  Link* Find(uint32_t id);
  bool polling() const { return ucx_->polling() || boards_.polling(); }
  bool SendTurn();
  Nanos CheckHolds();
  void Tick();
  void ScheduleTick();
  bool EndFailedLinks();

  uint8_t* const memory_;
  RingReader submissions_;
  LinkContext context_;
  Timer tick_timer_;
  Timer retry_timer_;
  Fd progress_bell_;
  Fd application_bell_;
  std::unique_ptr<UcxHub> ucx_;
  Links links_;
  BoardHub boards_;
  std::pair<uint32_t, Link*> found_{0, nullptr};
  std::vector<uint32_t> turn_;
  Nanos last_tick_ = 0;
  Nanos tick_interval_ = 0;
  Nanos next_events_ = 0;
  Nanos sockets_busy_until_ = 0;
  uint32_t needs_ = 0;
  bool down_ = false;
  // Whether the application is blocked, and what the peers have been told of that.
  std::atomic<bool> blocked_ = false;
  bool told_blocked_ = false;
};

}  // namespace ringlane
