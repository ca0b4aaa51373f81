#pragma once

#include <optional>
#include <string>

#include "core/base/abi.hpp"

namespace netshm::net {

/// What fi_nic(3) tells of a port or an interface. What is not known is empty or zero.
struct NicFacts {
  std::string name;
  std::string device_id;
  std::string device_version;
  std::string vendor_id;
  std::string driver;
  std::string firmware;
  std::optional<fi_pci_attr> pci;
  std::string address;
  size_t mtu = 0;
  size_t speed = 0;  // in bits a second
  bool up = true;
  std::string network_type;
};

/// From text such as 0000:3b:00.1.
std::optional<fi_pci_attr> parse_pci_address(const char* address);

/// Makes the `nic` of an fi_info. fi_freeinfo closes it, and fi_dupinfo copies it with FI_DUP.
fid_nic* describe_nic(const NicFacts& facts);

}  // namespace netshm::net
