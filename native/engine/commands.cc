// What the engine does for each command in the submission ring.
#include "engine/engine.h"

namespace ringlane {
namespace {

uint8_t* Pointer(double address) { return reinterpret_cast<uint8_t*>(uintptr_t(address)); }

template <typename Fields>
const Fields& As(const uint8_t* payload) {
  return *reinterpret_cast<const Fields*>(payload);
}

std::unique_ptr<Schedule> TakeSchedule(const uint8_t* payload) {
  std::unique_ptr<Schedule> schedule(reinterpret_cast<Schedule*>(Pointer(As<RunCommand>(payload).schedule)));
  schedule->number = As<RunCommand>(payload).number;
  return schedule;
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

}  // namespace

void Engine::Execute(Command command, uint32_t id, const uint8_t* payload, uint32_t length) {
  Link* link = Find(id);
  switch (command) {
    case Command::Data:
      // ExecuteAll takes it, unless its link has ended.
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
    case Command::Offer: {
      const uint32_t segment = As<OfferCommand>(payload).segment;
      const auto file = context_.given.Take<Fd>(id, uint64_t(Parcel::File) + segment);
      if (link) link->SendControl({segment, PacketKind::Offer}, {}, file ? Files{file} : Files{});
      break;
    }
    case Command::Access:
      if (link) link->region_client().Access(As<AccessCommand>(payload));
      break;
    case Command::Expose: {
      const auto& expose = As<ExposeCommand>(payload);
      const std::string token(Input(expose));
      context_.regions[token] = std::make_shared<Region>(context_.completions, id, token,
                                                         Pointer(expose.start), expose.size, expose.writable);
      break;
    }
    case Command::Revoke:
      return Revoke(Input(As<RevokeCommand>(payload)));
    case Command::OpenBoard:
      return OpenBoard(id, As<OpenBoardCommand>(payload));
    case Command::Run:
      return boards_.Run(id, TakeSchedule(payload), As<RunCommand>(payload).resumes);
    case Command::JoinRing:
      if (Board* board = boards_.Find(id))
        board->ring().emplace(links_, context_.leader_rings, context_.completions, id,
                              As<JoinRingCommand>(payload));
      break;
    case Command::CloseBoard:
      return boards_.Close(id);
    case Command::UseRma:
      return SetUp(&Engine::UseRma, id, payload);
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

void Engine::UseRma(uint32_t id, const UseRmaCommand& command) {
  Link* link = Find(id);
  if (!link) return;
  link->UseRma(command.holdMs * kMilli, command.atomics);
  link->Post(Completion::Reply, {0});
}

void Engine::OpenBoard(uint32_t id, const OpenBoardCommand& command) {
  try {
    boards_.Open(id, command, context_.given.Take<Socket>(id, uint32_t(Parcel::Socket)));
  } catch (const std::exception& error) {
    context_.completions.Post(Completion::Ended, id, {double(Ending::Failed)}, error.what());
  }
}

void Engine::Revoke(std::string_view token) {
  const std::shared_ptr<Region> region = context_.regions.extract(std::string(token)).mapped();
  region->Close();
  for (auto& [id, link] : links_) link.region_server().Revoke(*region);
}

void Engine::Attach(uint32_t id, const AttachCommand& command) {
  auto socket = context_.given.Take<Socket>(id, uint32_t(Parcel::Socket));
  auto tls = context_.given.Take<TlsSession>(id, uint32_t(Parcel::TlsSession));
  if (!command.overUcx) links_.try_emplace(id, context_, id, false, size_t(command.inboundLimit));
  Link* link = Find(id);
  if (!link) return;
  Heartbeat heartbeat;
  heartbeat.Start(command.offeredAt, command.clockOffset, command.peerTimeoutMs);
  const LinkSettings settings{Nanos(command.beatMs * kMilli),
                              Nanos(command.timeoutMs * kMilli),
                              size_t(command.outboundLimit),
                              Sharing(uint32_t(command.sharing)),
                              reinterpret_cast<std::atomic<double>*>(Pointer(command.clock)),
                              command.serves != 0};
  link->Attach(std::move(socket), std::move(tls), settings, heartbeat, Input(command));
  if (tick_interval_ == 0) last_tick_ = context_.now;
  if (link->beats() && (tick_interval_ == 0 || link->tick_interval() < tick_interval_)) {
    tick_interval_ = link->tick_interval();
    ScheduleTick();
  }
  link->Post(Completion::Reply, {0});
}

// A schedule belongs to the engine from the moment that it is submitted.
void Engine::DiscardCommands() {
  submissions_.Drain([](uint32_t kind, uint32_t, const uint8_t* payload, uint32_t) {
    if (Command(kind) == Command::Run) TakeSchedule(payload);
  });
}

}  // namespace ringlane
