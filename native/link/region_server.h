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

 private:
  bool Attach(const AccessHeader& access, std::string_view token);
  // Returns the best path, and adds what the peer needs for it.
  Path Describe(Region& region, std::string& description);
  Outcome Check(const AccessHeader& access, const Region* region) const;
  void Serve(const AccessHeader& access, uint8_t* place, std::string_view data);
  void Answer(AnswerHeader header, std::string_view data = {});

  Link& link_;
  const Regions& regions_;
  std::unordered_map<uint32_t, std::shared_ptr<Region>> attachments_;
  // The same, in the order of their regions.
  std::set<std::pair<const Region*, uint32_t>> by_region_;
};

}  // namespace ringlane
