// Applies the rules of peer_identity.hpp to a hello. `namesakes` are the connections whose peers
// have the caller's name.
#pragma once

#include "prov_efa_like/connections/connection.hpp"
#include "prov_efa_like/connections/handshake_packet.hpp"

namespace netshm::net {

/// The connection that the hello would open or replace, if there is one.
Connection* incumbent_for(const ReceivedHandshake& hello, std::span<Connection* const> namesakes);

/// For a hello with a valid cookie. Granting the name ends its other holders, except the incumbent.
Verdict judge_claim(const ReceivedHandshake& hello, std::span<Connection* const> namesakes,
                    const Device& device, Time now);

}  // namespace netshm::net
