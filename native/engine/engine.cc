#include "engine/engine.h"

#include <sched.h>
#include <sys/eventfd.h>

namespace ringlane {
namespace {

constexpr size_t kControlBytes = size_t(Word::End) * sizeof(uint32_t);
// While no socket is busy, most steps make no system call: descriptors are looked at this often.
constexpr Nanos kEventsInterval = 25 * kMicro;
constexpr Nanos kSocketsBusy = kMilli;

Fd Bell() { return Fd(Checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")); }

class Ownership {
 public:
  // Pairs with the release below: this thread sees all that the previous owner did.
  explicit Ownership(Counter& owner) : owner_(owner) {
    uint32_t nobody = 0;
    held_ = owner_.compare_exchange_strong(nobody, 1, std::memory_order_acquire);
  }
  ~Ownership() {
    if (held_) owner_.store(0, std::memory_order_release);
  }
  explicit operator bool() const { return held_; }

 private:
  Counter& owner_;
  bool held_;
};

}  // namespace

Engine::Engine(uint8_t* memory, uint32_t ring_bytes)
    : memory_(memory),
      submissions_(memory + kControlBytes, ring_bytes, word(Word::SubmissionTail),
                   word(Word::SubmissionHead)),
      context_(RingWriter(memory + kControlBytes + ring_bytes, ring_bytes, word(Word::CompletionTail),
                          word(Word::CompletionHead))),
      tick_timer_(context_.poller),
      retry_timer_(context_.poller),
      progress_bell_(Bell()),
      application_bell_(Bell()),
      ucx_(MakeUcxHub(context_.poller)),
      boards_(context_.poller, context_.completions) {}

uint32_t Engine::Step(uint32_t flags) {
  const Ownership ownership(word(Word::Owner));
  if (!ownership) return step_result::Taken;
  return down_ ? 0 : OwnedStep(flags);
}

Attempt Engine::TrySchedule(uint32_t board, Schedule* schedule) {
  const Ownership ownership(word(Word::Owner));
  return ownership ? boards_.Try(board, schedule) : Attempt::Refused;
}

bool Engine::WriteThrough(uint32_t id, const uint8_t* bytes, size_t length, uint8_t slot, BulkEnd end) {
  const Ownership ownership(word(Word::Owner));
  if (!ownership || down_) return false;
  context_.now = Now();
  ExecuteAll();
  Link* link = Find(id);
  return link && link->WriteThrough(bytes, length, slot, end);
}

bool Engine::ExecuteAll() {
  return submissions_.Drain([this](uint32_t kind, uint32_t id, const uint8_t* payload, uint32_t length) {
    Link* link = Command(kind) == Command::Data ? Find(id) : nullptr;
    if (link) return link->outbox().AddData(payload, length);
    Execute(Command(kind), id, payload, length);
  });
}

uint32_t Engine::OwnedStep(uint32_t flags) {
  const Nanos now = context_.now = Now();
  bool worked = context_.completions.MoveBacklog();
  worked |= ExecuteAll();
  if (blocked_.load(std::memory_order_relaxed) != told_blocked_) {
    told_blocked_ = !told_blocked_;
    for (auto& [id, link] : links_) link.ReportBlocked(told_blocked_);
  }
  worked |= SendTurn();

  const Nanos hold = CheckHolds();
  if (!(flags & step_flag::SendOnly)) {
    if ((flags & step_flag::Events) || !polling() || now >= next_events_ || now < sockets_busy_until_) {
      next_events_ = now + kEventsInterval;
      context_.poller.Dispatch();
      if (context_.heard) sockets_busy_until_ = now + kSocketsBusy;
      if (tick_timer_.TakeFired()) Tick();
    }
    worked |= ucx_->Progress(now);
    worked |= boards_.Progress(now);
    worked |= std::exchange(context_.heard, false);
  }
  worked |= EndFailedLinks();

  bool unarmed = polling() || !context_.holding.empty();
  if ((flags & step_flag::Arm) && !worked && context_.sending.empty()) {
    // What no descriptor will report is retried on a timer, so that every sleep can be untimed.
    Hub::Armed armed{false, hold};
    armed.Add(ucx_->Arm(now));
    armed.Add(boards_.Arm(now));
    if (armed.retry > 0) retry_timer_.FireBy(now + armed.retry);
    unarmed = worked = armed.worked || !context_.failed.empty();
  }

  const bool stalled = unarmed && ucx_->stalled();
  const bool output = !context_.sending.empty() || !context_.failed.empty() || stalled;
  const uint32_t needs = (unarmed ? step_result::Polling : 0u) | (output ? step_result::Output : 0u) |
                         (context_.completions.has_backlog() ? step_result::Room : 0u);
  // Sequentially consistent: pairs with the progress thread's second look before it sleeps.
  if (needs != needs_) word(Word::Needs).store(needs_ = needs);
  const bool published = context_.completions.Publish();
  return needs | (worked ? step_result::Worked : 0u) | (published ? step_result::Published : 0u);
}

void Engine::SetBlocked(bool blocked) {
  blocked_ = blocked;
  eventfd_write(progress_bell(), 1);
}

Link* Engine::Find(uint32_t id) {
  if (found_.first != id || !found_.second) {
    const auto entry = links_.find(id);
    found_ = {id, entry == links_.end() ? nullptr : &entry->second};
  }
  return found_.second;
}

bool Engine::SendTurn() {
  if (context_.sending.empty()) return false;
  turn_.swap(context_.sending);
  for (const uint32_t id : turn_) {
    if (Link* link = Find(id)) link->Send();
  }
  turn_.clear();
  return true;
}

// Returns how soon the next hold runs out, or 0.
Nanos Engine::CheckHolds() {
  Nanos soonest = 0;
  std::vector<uint32_t>& ids = context_.holding;
  const auto over = [&](uint32_t id) {
    Link* link = Find(id);
    const Nanos left = link ? link->CheckHold() : 0;
    if (left > 0 && (soonest == 0 || left < soonest)) soonest = left;
    return left == 0;
  };
  ids.erase(std::remove_if(ids.begin(), ids.end(), over), ids.end());
  return soonest;
}

void Engine::Tick() {
  // A late tick means that this process was stopped or starved, which is no fault of the peers.
  const Nanos ran = std::min(context_.now - last_tick_, 2 * tick_interval_);
  const Nanos interval = std::exchange(tick_interval_, 0);
  last_tick_ = context_.now;
  for (auto& [id, link] : links_) {
    if (!link.beats()) continue;
    link.Tick(ran, interval);
    if (tick_interval_ == 0 || link.tick_interval() < tick_interval_) tick_interval_ = link.tick_interval();
  }
  ScheduleTick();
}

void Engine::ScheduleTick() {
  const double now = Millis(Now()), overdue = time(Word::OverdueAt);
  if (overdue > 0 && now > overdue) time(Word::ThawedAt) = now;
  time(Word::OverdueAt) = tick_interval_ > 0 ? now + Millis(2 * tick_interval_) : 0;
  if (tick_interval_ > 0) tick_timer_.FireBy(last_tick_ + tick_interval_);
}

bool Engine::EndFailedLinks() {
  if (context_.failed.empty()) return false;
  // Ending one link progresses UCX, which can fail another.
  while (!context_.failed.empty()) {
    const uint32_t id = context_.failed.back();
    context_.failed.pop_back();
    Find(id)->End();
    links_.erase(id);
    found_ = {0, nullptr};
  }
  return true;
}

void Engine::Shutdown() {
  for (;; sched_yield()) {
    const Ownership ownership(word(Word::Owner));
    if (!ownership) continue;
    if (std::exchange(down_, true)) return;
    DiscardCommands();
    for (const auto& [token, region] : context_.regions) region->Close();
    links_.clear();
    boards_.CloseAll();
    context_.regions.clear();
    context_.given.Clear();
    ucx_.reset();
    // Pairs with the application's waits: no borrowed memory is touched after this.
    word(Word::Life).store(uint32_t(Life::Ended));
    return;
  }
}

}  // namespace ringlane
