#pragma once

#include "core/tables/address.hpp"

namespace netshm::net {

/// Where a peer's datagrams go. Behind a NAT that is not the address by which it is known.
struct Route {
  Address remote;
  const Address* local = nullptr;  // on a wildcard device, the address that the peer sends to
  bool single_path = false;        // it expects one source port only, as a NAT does
};

}  // namespace netshm::net
