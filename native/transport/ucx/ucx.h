// What the engine sees of UCX. It compiles with or without UCX's headers.
#pragma once

#include "engine/poller.h"
#include "memory/mapping.h"
#include "transport/backend.h"

#if !defined(RINGLANE_WITHOUT_UCX) && __has_include(<ucp/api/ucp.h>)
#define RINGLANE_UCX 1
#endif

namespace ringlane {

struct UcxRequest {
  // Lines of "!NAME=VALUE", which UCX must accept, and "?NAME=VALUE", which it may not know.
  std::string settings;
  // Empty for a worker of the link's own. Else the link shares one, and this names the other runtime.
  std::string remote;
  // The most that goes in one UCX message: what the transport moves without reassembly.
  size_t piece_bytes;
};

class UcxBackend : public Backend {
 public:
  virtual std::string Address() = 0;
  // Returns UCX's description of the endpoint, with its lanes.
  virtual std::string Connect(std::string_view address, uint32_t remote_link) = 0;
  // Maps memory that a process on this host allocated. Throws if that has gone.
  virtual std::shared_ptr<Mapping> Map(std::string_view key) = 0;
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
// Zeroed memory that a link with these settings can map. Every page exists, so no touch raises SIGBUS.
std::shared_ptr<Mapping> AllocateShared(const std::string& settings, size_t size);

}  // namespace ringlane
