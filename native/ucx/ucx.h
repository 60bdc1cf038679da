// What the engine sees of UCX. It compiles with or without UCX's headers.
#pragma once

#include <functional>

#include "base/poller.h"
#include "transport/backend.h"

#if !defined(RINGLANE_WITHOUT_UCX) && __has_include(<ucp/api/ucp.h>)
#define RINGLANE_UCX 1
#endif

namespace ringlane {

struct UcxRequest {
  // Lines of "!NAME=VALUE", which UCX must accept, and "?NAME=VALUE", which it may not know.
  std::string settings;
  // Bits of ucx_feature.
  uint32_t features;
  // 0 for a worker of the link's own. Links that name the same other number share one.
  uint32_t worker;
  // The most that goes in one UCX message.
  size_t piece_bytes;
};

// This process's memory, which the device may use for as long as this exists.
struct Registration {
  virtual ~Registration() = default;
  const uint8_t* start = nullptr;
  // What lets a peer reach it. It is empty if the memory could not be registered.
  std::string key;
};

// A peer's registered memory.
struct RemoteKey {
  virtual ~RemoteKey() = default;
  uint64_t address = 0;
};

class UcxBackend : public Backend {
 public:
  virtual std::string Address() = 0;
  // Returns UCX's description of the endpoint, with its lanes.
  virtual std::string Connect(std::string_view address, uint32_t remote_link) = 0;

  // Says that the endpoint's device can reach the peer's memory. The rest needs this.
  virtual void UseRma() = 0;
  virtual std::shared_ptr<Registration> Register(uint8_t* start, size_t size) = 0;
  // Throws if the key is of no use here.
  virtual std::shared_ptr<RemoteKey> Unpack(std::string_view key) = 0;
  // Gets, puts, or does an atomic whose Operands are at `local`. A failure fails the link, without `done`.
  virtual void Access(Verb verb, const std::shared_ptr<RemoteKey>& remote, uint64_t offset, uint8_t* local,
                      size_t length, std::function<void()> done) = 0;
  // Calls `then` once the device has finished the reads of large messages that it has begun.
  virtual void AfterReads(std::function<void()> then) = 0;
  // How many of the peer's packets this end has fetched, modulo 2^32.
  virtual uint32_t fetched() const = 0;
  // Takes the same count from the peer. Returns false if it cannot be right.
  virtual bool OnFetched(uint32_t count, Outbox& outbox) = 0;
};

// The UCX contexts and workers of one engine.
class UcxHub : public Hub {
 public:
  virtual std::unique_ptr<UcxBackend> Open(const UcxRequest& request, uint32_t link, Sink& sink) = 0;
};

std::unique_ptr<UcxHub> MakeUcxHub(Poller& poller);

struct UcxLibraryInfo {
  std::string version;
  std::string path;
};

// These throw the reason. The first load that succeeds serves the whole process.
UcxLibraryInfo LoadUcx(const std::string& file);
// UCX's description of the transports and devices that these settings give.
std::string DescribeUcx(const std::string& settings);
// UCX's manual of its settings. It covers only the modules that a context has loaded.
std::string DescribeUcxSettings();

}  // namespace ringlane
