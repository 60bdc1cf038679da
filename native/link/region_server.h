// The owner's side of remote memory, on one link. It trusts nothing that the peer says.
#pragma once

#include <set>

#include "link/region.h"
#include "protocol/access.h"

namespace ringlane {

class Link;

class RegionServer {
 public:
  RegionServer(Link& link, const Regions& regions) : link_(link), regions_(regions) {}

  // Returns false if the packet is malformed.
  bool OnAccess(std::string_view body);
  // Tells the peer, if it has this region attached. It answers with Detach.
  void Revoke(const Region& region);
  // The peer's engine has closed its socket, which it does only once it has let go of every region.
  void OnPeerGone();

 private:
  struct Attachment {
    std::shared_ptr<Region> region;
    // Whether the peer has mapped it, and will be believed when it says that it has let go.
    bool holding = false;
  };

  bool Attach(const AccessHeader& access, std::string_view token);
  void LetGo(Attachment& attachment);
  // The key for the peer's device, or nothing.
  std::string_view KeyOf(Region& region);
  Outcome Check(const AccessHeader& access, const Region* region) const;
  void Serve(const AccessHeader& access, uint8_t* place, std::string_view data);
  void Answer(AnswerHeader header, std::string_view data = {});
  // For what a region's files must not overtake, nor be overtaken by.
  void Announce(AnswerHeader header, std::string_view data = {}, Files files = {});

  Link& link_;
  const Regions& regions_;
  std::unordered_map<uint32_t, Attachment> attachments_;
  // The same, in the order of their regions.
  std::set<std::pair<const Region*, uint32_t>> by_region_;
};

}  // namespace ringlane
