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

uint8_t* Pointer(double address) { return reinterpret_cast<uint8_t*>(uintptr_t(address)); }

template <typename Fields>
const Fields& As(const uint8_t* payload) {
  return *reinterpret_cast<const Fields*>(payload);
}

// The bytes that a command names.
template <typename Fields>
std::string_view Input(const Fields& command) {
  return {reinterpret_cast<const char*>(Pointer(command.address)), size_t(command.length)};
}

// Writes the answer to a command over its input.
template <typename Fields>
void Answer(Link& link, const Fields& command, const std::string& answer) {
  if (answer.size() > command.capacity) throw std::length_error("UCX's answer is too long");
  answer.copy(reinterpret_cast<char*>(Pointer(command.address)), answer.size());
  link.Post(Completion::Reply, {double(answer.size())});
}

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

Engine::Engine(uint8_t* memory, uint32_t ring_bytes, bool assist)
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
      rings_(context_.poller, assist) {}

uint32_t Engine::Step(uint32_t flags) {
  const Ownership ownership(word(Word::Owner));
  if (!ownership) return step_result::Taken;
  return down_ ? 0 : OwnedStep(flags);
}

uint32_t Engine::OwnedStep(uint32_t flags) {
  const Nanos now = context_.now = Now();
  bool worked = context_.completions.MoveBacklog();
  worked |= submissions_.Drain([this](uint32_t kind, uint32_t id, const uint8_t* payload, uint32_t length) {
    Execute(Command(kind), id, payload, length);
  });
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
    worked |= rings_.Progress(now);
    worked |= std::exchange(context_.heard, false);
  }
  worked |= EndFailedLinks();

  bool unarmed = polling() || !context_.holding.empty();
  if ((flags & step_flag::Arm) && !worked && context_.sending.empty()) {
    // What no descriptor will report is retried on a timer, so that every sleep can be untimed.
    Hub::Armed armed{false, hold};
    armed.Add(ucx_->Arm(now));
    armed.Add(rings_.Arm(now));
    if (armed.retry > 0) retry_timer_.FireBy(now + armed.retry);
    unarmed = worked = armed.worked || !context_.failed.empty();
  }

  const bool stalled = unarmed && (ucx_->stalled() || rings_.stalled());
  const bool output = !context_.sending.empty() || !context_.failed.empty() || stalled;
  const uint32_t needs = (unarmed ? step_result::Polling : 0u) | (output ? step_result::Output : 0u) |
                         (context_.completions.has_backlog() ? step_result::Room : 0u);
  // Sequentially consistent: pairs with the progress thread's second look before it sleeps.
  if (needs != needs_) word(Word::Needs).store(needs_ = needs);
  const bool published = context_.completions.Publish();
  return needs | (worked ? step_result::Worked : 0u) | (published ? step_result::Published : 0u);
}

Link* Engine::Find(uint32_t id) {
  if (found_.first != id || !found_.second) {
    const auto entry = links_.find(id);
    found_ = {id, entry == links_.end() ? nullptr : &entry->second};
  }
  return found_.second;
}

void Engine::Execute(Command command, uint32_t id, const uint8_t* payload, uint32_t length) {
  Link* link = Find(id);
  switch (command) {
    case Command::Data:
      if (link) link->outbox().AddData(payload, length);
      break;
    case Command::Bulk: {
      const auto& bulk = As<BulkCommand>(payload);
      if (link)
        link->outbox().AddBulk(Pointer(bulk.address), bulk.length, bulk.slot, BulkEnd(uint8_t(bulk.end)));
      break;
    }
    case Command::Target: {
      const auto& target = As<TargetCommand>(payload);
      if (link) link->SetTarget(target.slot, target.sequence, Pointer(target.address), target.length);
      break;
    }
    case Command::Flush:
      if (link)
        link->outbox().AddMark(As<FlushCommand>(payload).goodbye ? PacketKind::Goodbye : PacketKind::Flush);
      break;
    case Command::Close:
      if (link) link->Fail(Ending::Closed, "");
      // Now, because the application takes its memory back as soon as the ring's head passes this command.
      EndFailedLinks();
      break;
    case Command::Echo:
      context_.completions.Post(Completion::Echo, id, {}, {reinterpret_cast<const char*>(payload), length});
      break;
    case Command::Offer:
      if (link) link->Offer(As<SegmentCommand>(payload).segment, Input(As<SegmentCommand>(payload)));
      break;
    case Command::Access:
      if (link) link->region_client().Access(As<AccessCommand>(payload));
      break;
    case Command::Expose: {
      const auto& expose = As<ExposeCommand>(payload);
      context_.regions[std::string(Input(expose))] = std::make_shared<Region>(
          context_.completions, id, Pointer(expose.start), expose.size, expose.writable);
      break;
    }
    case Command::Revoke:
      return Revoke(Input(As<RevokeCommand>(payload)));
    case Command::UseRma:
      return SetUp(&Engine::UseRma, id, payload);
    case Command::Map:
      return SetUp(&Engine::Map, id, payload);
    case Command::UseRings:
      return SetUp(&Engine::UseRings, id, payload);
    case Command::OpenUcx:
      return SetUp(&Engine::OpenUcx, id, payload);
    case Command::ConnectUcx:
      return SetUp(&Engine::ConnectUcx, id, payload);
    case Command::Attach:
      return SetUp(&Engine::Attach, id, payload);
  }
}

// A step of set-up that throws fails its own link, and nothing else.
template <typename Fields>
void Engine::SetUp(void (Engine::*step)(uint32_t, const Fields&), uint32_t id, const uint8_t* payload) {
  try {
    (this->*step)(id, As<Fields>(payload));
  } catch (const std::exception& error) {
    if (Link* link = Find(id)) link->Fail(Ending::Failed, error.what());
  }
}

void Engine::OpenUcx(uint32_t id, const OpenUcxCommand& command) {
  Link& link = links_.try_emplace(id, context_, id, true, size_t(command.inboundLimit)).first->second;
  link.OpenUcx(*ucx_, {std::string(Input(command)), uint32_t(command.features), uint32_t(command.worker),
                       size_t(command.pieceBytes)});
  Answer(link, command, link.ucx().Address());
}

void Engine::ConnectUcx(uint32_t id, const ConnectUcxCommand& command) {
  Link* link = Find(id);
  if (!link) return;
  Answer(*link, command, link->ucx().Connect(Input(command), uint32_t(command.remoteLink)));
  link->outbox().AddProbe();
}

void Engine::Map(uint32_t id, const SegmentCommand& command) {
  Link* link = Find(id);
  if (!link) return;
  link->Map(command.segment, Input(command));
  link->Post(Completion::Reply, {0});
}

void Engine::UseRings(uint32_t id, const UseRingsCommand& command) {
  Link* link = Find(id);
  if (!link) return;
  link->UseRings(rings_, {Pointer(command.inbound), Pointer(command.outbound),
                          reinterpret_cast<Counter*>(Pointer(command.words)), int(command.bell)});
}

void Engine::UseRma(uint32_t id, const UseRmaCommand& command) {
  Link* link = Find(id);
  if (!link) return;
  link->UseRma(command.holdMs * kMilli, command.atomics);
  link->Post(Completion::Reply, {0});
}

void Engine::Revoke(std::string_view token) {
  const std::shared_ptr<Region> region = context_.regions.extract(std::string(token)).mapped();
  region->Close();
  for (auto& [id, link] : links_) link.region_server().Revoke(*region);
}

void Engine::Attach(uint32_t id, const AttachCommand& command) {
  Fd socket(int(command.socket));
  if (!command.overUcx) links_.try_emplace(id, context_, id, false, size_t(command.inboundLimit));
  Link* link = Find(id);
  if (!link) return;
  link->Attach(
      std::move(socket),
      {Nanos(command.beatMs * kMilli), Nanos(command.timeoutMs * kMilli), size_t(command.outboundLimit)},
      Input(command));
  if (tick_interval_ == 0) last_tick_ = context_.now;
  if (tick_interval_ == 0 || link->tick_interval() < tick_interval_) {
    tick_interval_ = link->tick_interval();
    tick_timer_.FireBy(last_tick_ + tick_interval_);
  }
  link->Post(Completion::Reply, {0});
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
    if (!link.attached()) continue;
    link.Tick(ran, interval);
    if (tick_interval_ == 0 || link.tick_interval() < tick_interval_) tick_interval_ = link.tick_interval();
  }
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
    submissions_.Drain([](uint32_t kind, uint32_t, const uint8_t* payload, uint32_t) {
      if (Command(kind) == Command::Attach) close(int(As<AttachCommand>(payload).socket));
    });
    for (const auto& [token, region] : context_.regions) region->Close();
    links_.clear();
    context_.regions.clear();
    ucx_.reset();
    // Pairs with the application's waits: no borrowed memory is touched after this.
    word(Word::Life).store(uint32_t(Life::Ended));
    return;
  }
}

}  // namespace ringlane
