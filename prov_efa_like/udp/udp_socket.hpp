// Opening UDP sockets, none of which blocks.
#pragma once

#include "core/os/descriptor.hpp"
#include "core/settings/settings.hpp"
#include "core/tables/address.hpp"
#include "prov_efa_like/udp/egress.hpp"

namespace netshm::net::udp {

/// A socket that is bound to `address`, and set up to send.
Descriptor open(const Address& address, const Settings& settings, const Egress& egress = {});

/// Binds the socket to `address`. Port 0 stands for any of the settings' range, if they have one.
void bind(const Descriptor& socket, const Address& address, const Settings& settings,
          const Egress& egress = {});

/// Sets `to` up as open() has set up `from`.
void copy_send_options(const Descriptor& from, const Descriptor& to, int family);

/// Gives it a buffer for arrivals, and has it report ICMP errors, ECN marks and times of arrival.
void prepare_to_receive(const Descriptor& socket, int family, const Settings& settings);

bool set_option(const Descriptor& socket, int level, int name, int value);

}  // namespace netshm::net::udp
