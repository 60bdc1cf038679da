// The engine's side of one connection: its queue, its backends and its liveness.
#pragma once

#include <optional>

#include "base/parcels.h"
#include "link/inbound.h"
#include "link/leader_ring.h"
#include "link/region_client.h"
#include "link/region_server.h"
#include "protocol/heartbeat.h"
#include "transport/socket_backend.h"
#include "ucx/ucx.h"

namespace ringlane {

// What the links of one engine share.
struct LinkContext {
  explicit LinkContext(RingWriter ring) : completions(ring) {}

  Completions completions;
  Poller poller;
  BlockPool blocks;
  // From the application, and for it.
  Parcels given, mapped;
  Regions regions;
  LeaderRings leader_rings;
  Nanos now = 0;
  bool heard = false;
  // Links that need a turn, by id, because any of them may end first.
  std::vector<uint32_t> sending, holding, failed;
};

struct LinkSettings {
  Nanos beat = 0;
  Nanos timeout = 0;
  // More than an honest peer can make this link hold on the way out.
  size_t outbound_limit = 0;
  Sharing sharing = Sharing::Nobody;
  // Where the application looks for the offset of the peer's clock.
  std::atomic<double>* clock = nullptr;
  // Whether the peer is told when the application is blocked.
  bool serves = false;
};

class Link {
 public:
  Link(LinkContext& context, uint32_t id, bool over_ucx, size_t inbound_limit);
  ~Link();

  void OpenUcx(UcxHub& hub, const UcxRequest& request) { ucx_ = hub.Open(request, id_, data_); }
  UcxBackend& ucx() { return *ucx_; }
  // `hold` is how long a large message waits at the sender for the application to name its buffer.
  void UseRma(Nanos hold, bool atomics);
  Sharing sharing() const { return settings_.sharing; }
  bool one_sided() const { return one_sided_; }
  bool device_atomics() const { return device_atomics_; }
  RegionServer& region_server() { return *region_server_; }
  RegionClient& region_client() { return *region_client_; }
  void Attach(std::shared_ptr<Socket> socket, std::shared_ptr<TlsSession> tls, LinkSettings settings,
              Heartbeat heartbeat, std::string_view already_read);
  void SetTarget(uint32_t slot, uint32_t sequence, uint8_t* start, size_t size);
  // Whoever adds to the outbox gets it sent.
  Outbox& outbox() {
    WantSend();
    return outbox_;
  }

  // Whether pieces must wait. The rings of any number of groups may share this link.
  bool congested() const { return outbox_.packet_bytes() > 8 * 1024 * 1024; }

  // One turn at sending.
  void Send();
  // Like AddBulk for one packet, but it has done with the bytes when it returns: it copies what the socket
  // does not take. Returns false, having taken nothing, if others would have to leave first.
  bool WriteThrough(const uint8_t* bytes, size_t length, uint8_t slot, BulkEnd end);
  // Returns the time left, or 0 once it no longer holds.
  Nanos CheckHold();
  // Beats, and judges silence. `ran` is the time since the last tick for which this engine was running.
  void Tick(Nanos ran, Nanos interval);
  void ReportBlocked(bool blocked);
  // Without beats, only the end of its socket tells that the peer has gone.
  bool beats() const { return attached() && settings_.beat > 0; }
  Nanos tick_interval() const { return std::min(settings_.beat, settings_.timeout / 8); }
  bool attached() const { return socket_ != nullptr; }
  void Fail(Ending ending, std::string detail);
  // Delivers what has arrived, lets go of all borrowed memory, and then tells the application.
  void End();

  // For Inbound, the backends, and remote memory.
  void Heard() { heard_ = context_.heard = true; }
  void WantSend();
  void OnHangup();
  void OnUcxFailed(std::string detail);
  void BeginHold();
  void Acknowledge();
  void OnOffer(uint32_t segment, size_t descriptors);
  // These return false if the peer has broken the protocol.
  bool OnBeat(std::string_view body);
  bool OnRemote(const PacketHeader& header, std::string_view body);
  bool OnPiece(std::string& body) { return LeaderRing::Deliver(context_.leader_rings, id_, body); }
  bool OnFetched(uint32_t count);
  // Leaves a mapping of the peer's file for the application to take. Throws if too many wait.
  void Keep(uint64_t id, std::shared_ptr<Segment> segment);
  PathCounts& counts() { return counts_; }
  // Tells the application of the counts, and of the memory that it has back.
  void Report();
  // To the peer's engine, behind the packets that wait.
  void SendPacket(PacketKind kind, std::string_view first, std::string_view second);
  // The same over the socket, and ahead of them.
  void SendControl(PacketHeader header, std::string_view body = {}, Files files = {});
  bool OverLimit(size_t more) const;
  void PostData(std::string_view bytes) { context_.completions.PostData(id_, bytes); }
  size_t Post(Completion kind, Completions::Numbers numbers = {}, std::string_view bytes = {}) {
    return context_.completions.Post(kind, id_, numbers, bytes);
  }

 private:
  Backend& backend() { return ucx_ ? static_cast<Backend&>(*ucx_) : *socket_; }
  std::vector<ForeignFd> TakeDescriptors(size_t count);
  // Returns whether the outbox is empty.
  bool Flush();
  void Beat();
  // Tells the peer that this end lives, so that it does not take the closing socket for a death.
  void HangUp();
  Ending Verdict() const;

  LinkContext& context_;
  const uint32_t id_;
  const size_t inbound_limit_;  // More than an honest peer can make this link hold on the way in.
  LinkSettings settings_;
  Heartbeat heartbeat_;
  PathCounts counts_;
  Outbox outbox_;
  Inbound data_;
  Inbound control_;
  bool queued_ = false;
  bool heard_ = false;
  bool hung_up_ = false;
  bool peer_hung_up_ = false;
  // UCX has failed, and the link ends once the socket has shown whether the peer lives.
  bool parting_ = false;
  bool one_sided_ = false;
  bool device_atomics_ = false;
  uint32_t flushes_ = 0;
  uint32_t fetches_acknowledged_ = 0;
  Nanos hold_;
  Nanos silence_ = 0;
  Nanos since_beat_ = 0;
  Nanos hold_until_ = 0;
  std::optional<Ending> ending_;
  std::string detail_;
  std::optional<RegionServer> region_server_;
  std::optional<RegionClient> region_client_;
  // Last, so that they go first: they point at the members above.
  std::unique_ptr<SocketBackend> socket_;
  std::unique_ptr<UcxBackend> ucx_;
};

}  // namespace ringlane
