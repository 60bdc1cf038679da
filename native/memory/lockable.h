#pragma once

#include <linux/capability.h>
#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>

namespace ringlane {

// How many more bytes an RDMA device may lock for this process. It is infinite where `ulimit -l` does not
// apply.
inline double LockableBytes() {
  rlimit limit;
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return INFINITY;
  uint64_t pinned_kib = 0, capabilities = 0, first_uid, outer_uid, uids = UINT32_MAX;
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (word == "VmPin:") status >> std::dec >> pinned_kib;
    if (word == "CapEff:") status >> std::hex >> capabilities;
  }
  // The capability counts only in the first user namespace, which has every uid.
  std::ifstream("/proc/self/uid_map") >> first_uid >> outer_uid >> uids;
  if ((capabilities >> CAP_IPC_LOCK & 1) && uids == UINT32_MAX) return INFINITY;
  return std::max(0.0, double(limit.rlim_cur) - 1024.0 * pinned_kib);
}

}  // namespace ringlane
