#pragma once

#include <vector>

#include "core/abi.hpp"
#include "core/settings.hpp"
#include "prov_efa_like/nic_description.hpp"
#include "prov_efa_like/verbs/handles.hpp"
#include "prov_efa_like/verbs/ud_address.hpp"

namespace netshm::net::verbs {

/// An active port of an InfiniBand or RoCE device, and the GID that we use on it.
struct Port {
  std::string device;
  uint8_t number = 0;
  std::string domain;  // mlx5_0, and mlx5_0:2 for a further port
  std::string fabric;
  UdAddress address;  // without queue pair and service
  uint8_t gid_index = 0;
  std::string interface;  // of the GID, on RoCE
  ibv_device_attr limits{};
  ibv_port_attr link{};
  std::string driver;
  std::optional<fi_pci_attr> pci;
  int numa_node = -1;

  bool is_roce() const { return link.link_layer == IBV_LINK_LAYER_ETHERNET; }
  size_t mtu() const { return size_t{128} << link.active_mtu; }
  NicFacts facts() const;
  ibv_ah_attr route_to(const UdAddress& peer) const;
};

/// InfiniBand first, then RoCE with a routable GID, then the rest. A `domain` that is
/// not null selects one.
std::vector<Port> list_ports(const char* domain, const Settings& settings);

/// The open device of a port. Thread-safe.
class Adapter {
 public:
  explicit Adapter(Port its_port);

  ibv_context* context() const { return context_.get(); }
  bool port_is_active() const;

  const Port port;

 private:
  const Owned<ibv_context, ibv_close_device> context_;
  const BorrowedDescriptor commands_;
  const BorrowedDescriptor events_;
};

}  // namespace netshm::net::verbs
