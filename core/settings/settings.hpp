// The FI_NET_* and FI_SHM_* environment variables. Their table, with help texts, is in
// settings.cpp.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/base/clock.hpp"
#include "core/base/limits.hpp"

struct fi_provider;

namespace netshm {

/// FI_SHM_MAP_REGIONS: the files in which local peers may map a region. Sealed files cannot shrink.
enum class MappedFiles : uint8_t { none, sealed, all };

struct Settings {
  bool use_shm = true;
  std::optional<size_t> net_inject_size;
  std::string interfaces;
  std::string rails;
  Duration peer_timeout = 60s;  // zero for never
  std::string auth_key;
  std::string user_key;
  std::string user_key_file;  // read if `user_key` is empty
  bool is_public = false;
  bool encrypt = false;
  Duration keepalive = 10s;  // zero for none
  uint16_t lowest_port = 0;  // both are 0 if the kernel chooses
  uint16_t highest_port = 0;
  uint8_t dscp = 0;
  size_t unexpected_limit = 64 * kMiB;
  size_t send_limit = 64 * kMiB;
  size_t stall_limit = 0;
  size_t socket_buffer = 4 * kMiB;
  std::optional<bool> tcp;  // unset: where it is faster, or datagrams do not pass
  bool offload = true;
  bool ecn = true;
  std::optional<size_t> gid_index;
  std::optional<uint8_t> traffic_class;  // of RDMA packets; the DSCP decides if unset
  std::optional<uint8_t> service_level;
  std::optional<uint16_t> partition;
  size_t rc_pool = 16;
  std::vector<unsigned> progress_cpus;  // empty to inherit the starting thread's CPUs
  std::optional<bool> yield;            // left to YieldPolicy if unset
  bool hmem_override = false;
  bool log_statistics = false;
  bool time_waits = false;
  std::string report_file;

  std::optional<size_t> shm_inject_size;
  bool shm_disable_cma = false;
  bool shm_ptracer = false;
  MappedFiles shm_map_regions = MappedFiles::sealed;
  bool shm_move_regions = false;
  size_t shm_tx_size = limits::kOperations;
  size_t shm_rx_size = limits::kOperations;

  /// Throws an Error that names the variable if a value makes no sense.
  static Settings from_environment();
  /// Lists the provider's variables for `fi_info -e`.
  static void declare(const fi_provider& provider);
};

}  // namespace netshm
