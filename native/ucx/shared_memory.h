// Memory that UCX allocates in one process and maps into another. ucx.h has the allocating half.
#pragma once

#include "ucx/library.h"
#include "ucx/ucx.h"

namespace ringlane {

// Throws if the memory has gone, or cannot be reached from here.
std::shared_ptr<Mapping> MapShared(ucp_ep_h endpoint, std::string_view key);

}  // namespace ringlane
