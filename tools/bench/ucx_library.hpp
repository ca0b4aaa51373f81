// UCX's functions, loaded when a benchmark asks for them, so that the command needs no UCX to run.
#pragma once

#include <ucp/api/ucp.h>

#include <string_view>

namespace netshm::tool {

// clang-format off
#define NETSHM_UCX_FUNCTIONS(EACH)                                                              \
  EACH(ucp_atomic_op_nbx) EACH(ucp_cleanup) EACH(ucp_ep_create) EACH(ucp_ep_flush_nbx)          \
  EACH(ucp_ep_rkey_unpack) EACH(ucp_get_nbx) EACH(ucp_get_version_string)                       \
  EACH(ucp_init_version) EACH(ucp_mem_map) EACH(ucp_mem_query) EACH(ucp_mem_unmap)              \
  EACH(ucp_put_nbx) EACH(ucp_request_check_status) EACH(ucp_request_free)                       \
  EACH(ucp_rkey_buffer_release) EACH(ucp_rkey_destroy) EACH(ucp_rkey_pack)                      \
  EACH(ucp_tag_recv_nbx) EACH(ucp_tag_send_nbx) EACH(ucp_worker_create)                         \
  EACH(ucp_worker_destroy) EACH(ucp_worker_get_address) EACH(ucp_worker_progress)               \
  EACH(ucp_worker_release_address) EACH(ucs_status_string)
// clang-format on

struct UcxLibrary {
  /// Confines UCX to shared memory, and loads it for good. Throws Unavailable.
  static UcxLibrary load();

  /// Throws unless the status is UCS_OK.
  void check(ucs_status_t status, std::string_view what) const;

// NOLINTNEXTLINE(bugprone-macro-parentheses): the name is declared
#define NETSHM_UCX_MEMBER(name) decltype(&::name) name = nullptr;
  NETSHM_UCX_FUNCTIONS(NETSHM_UCX_MEMBER)
#undef NETSHM_UCX_MEMBER
};

}  // namespace netshm::tool
