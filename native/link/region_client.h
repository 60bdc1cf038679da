// The attacher's side of remote memory, on one link. The application has checked the bounds.
#pragma once

#include <unordered_map>

#include "memory/region_mapping.h"
#include "protocol/access.h"
#include "ucx/ucx.h"

namespace ringlane {

class Link;

class RegionClient {
 public:
  explicit RegionClient(Link& link) : link_(link) {}

  // It borrows the command's memory until it posts Accessed.
  void Access(const AccessCommand& command);
  // Returns false if the packet is malformed.
  bool OnAnswer(std::string_view body, std::vector<ForeignFd> files);
  // Once it returns, the application's loads and stores reach no region.
  void Unmap();

 private:
  struct Attachment {
    std::shared_ptr<RemoteKey> key;
    std::shared_ptr<Segment> status;
    std::shared_ptr<RegionMapping> region;
    // How many accesses the device is making. The owner's key must stay valid for them.
    size_t running = 0;
    bool ending = false;

    // In this order, so that a late access is seen to have failed.
    void Unmap() const {
      if (status) status->Retire();
      if (region) region->Detach();
    }
  };
  struct Request {
    AccessHeader access;
    uint8_t* local;
  };

  void Ask(const Request& request, std::string_view data);
  bool OnAttached(const AccessHeader& access, std::string_view description, std::vector<ForeignFd> files);
  void Detach(uint32_t attachment);

  Link& link_;
  std::unordered_map<uint32_t, Attachment> attachments_;
  // Those that the owner's engine has yet to answer.
  std::unordered_map<uint32_t, Request> requests_;
};

}  // namespace ringlane
