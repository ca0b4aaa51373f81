#pragma once

#include <vector>

#include "core/base/abi.hpp"
#include "core/settings/settings.hpp"
#include "prov_efa_like/discovery/nic_description.hpp"
#include "prov_efa_like/verbs/port_tables.hpp"
#include "prov_efa_like/verbs/ud_address.hpp"

namespace netshm::net::verbs {

constexpr size_t kMtuOfPlainEthernet = 1024;

/// An active port of an InfiniBand or RoCE device, and the GID and partition that we use on it.
struct Port {
  std::string device;
  uint8_t number = 0;
  std::string domain;  // mlx5_0, and mlx5_0:2 for a further port
  std::string fabric;
  UdAddress address;  // without queue pair and service
  ibv_gid_entry gid{};
  uint16_t partition_index = 0;
  std::string interface;  // of the GID, on RoCE
  ibv_device_attr limits{};
  ibv_port_attr link{};
  NicFacts facts;
  int numa_node = -1;

  bool is_roce() const { return link.link_layer == IBV_LINK_LAYER_ETHERNET; }
  size_t mtu() const { return size_t{128} << link.active_mtu; }
};

/// InfiniBand first, then RoCE with a routable GID, then the rest. `domain`, if given, picks one.
std::vector<Port> list_ports(const char* domain, const Settings& settings);

/// Whether an endpoint can be opened on the port; if not, a log line says why. On an old kernel it
/// turns on libibverbs' protection from fork for the process, so call it only for ports to be used.
bool can_serve(const Port& port);
/// Whether the application's buffers can be registered with no harm to it or to its children.
bool may_register_buffers();

OpenDevice open_device_of(const Port& port);

}  // namespace netshm::net::verbs
