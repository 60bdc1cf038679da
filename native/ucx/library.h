// libucp, loaded at run time so that the addon also works where it is missing.
#pragma once

#include <ucp/api/ucp.h>
#include <uct/api/uct.h>

#include <functional>
#include <memory>
#include <string>

// clang-format off
#define RINGLANE_UCX_FUNCTIONS(X) \
  X(ucp_get_version_string) X(ucp_config_read) X(ucp_config_modify) X(ucp_config_release) \
  X(ucp_init_version) X(ucp_cleanup) X(ucp_context_query) X(ucp_context_print_info) \
  X(ucp_worker_create) X(ucp_worker_destroy) X(ucp_worker_get_address) X(ucp_worker_release_address) \
  X(ucp_worker_get_efd) X(ucp_worker_arm) X(ucp_worker_progress) X(ucp_worker_set_am_recv_handler) \
  X(ucp_ep_create) X(ucp_ep_close_nbx) X(ucp_ep_print_info) X(ucp_am_send_nbx) X(ucp_request_free) \
  X(ucp_mem_map) X(ucp_mem_unmap) X(ucp_rkey_pack) X(ucp_rkey_buffer_release) \
  X(ucp_ep_rkey_unpack) X(ucp_rkey_destroy) X(uct_rkey_unpack) X(ucs_status_string) \
  X(ucp_get_nbx) X(ucp_put_nbx) X(ucp_atomic_op_nbx) X(ucp_ep_flush_nbx) X(uct_md_mem_reg) X(uct_md_mem_dereg) \
  X(uct_iface_query)
// clang-format on

namespace ringlane {

struct UcxFunctions {
#define RINGLANE_FUNCTION_POINTER(name) decltype(&::name) name;
  RINGLANE_UCX_FUNCTIONS(RINGLANE_FUNCTION_POINTER)
};

// Valid once LoadUcx has returned.
extern UcxFunctions ucx;

// Throws on failure, adding the first error that UCX logged on this thread since the last check.
void CheckUcx(ucs_status_t status, const std::string& doing);
std::string CapturePrint(const std::function<void(FILE*)>& print);

using UcxContext = std::shared_ptr<ucp_context>;
// `features` are bits of ucx_feature.
UcxContext MakeUcxContext(const std::string& settings, uint32_t features = 0);
std::string PackKey(ucp_context_h context, ucp_mem_h memory);

// Makes a worker that uses a device's atomics if it has the two that ringlane needs.
ucs_status_t CreateWorker(ucp_context_h context, const ucp_worker_params_t& params, ucp_worker_h* worker);

// Puts the replacements of interpose.cc in the import tables of the UCX that has been loaded.
void InterposeUcx();

}  // namespace ringlane
