// Who may go by a name. A peer is known by the address that it advertises. A caller that answers a
// challenge at that address has proved it, and takes the name from whoever has it. One behind a NAT
// cannot prove it: it may be that peer restarted, another with the same private address, or a
// forger. It gets the name only while no living peer has it.
#pragma once

#include "prov_efa_like/connections/connection.hpp"
#include "prov_efa_like/connections/handshake_packet.hpp"

namespace netshm::net {

/// Of the connections that have the caller's name, the one that its hello would open or replace.
Connection* incumbent_for(const ReceivedHandshake& hello, std::span<Connection* const> namesakes);

enum class Verdict {
  granted,    // all other peers of that name have been ended, but for the incumbent
  undecided,  // the name's holder is being probed, and the caller will ask again
  refused,
};

/// For a hello with a valid cookie.
Verdict judge_claim(const ReceivedHandshake& hello, std::span<Connection* const> namesakes,
                    const Device& device, Time now);

}  // namespace netshm::net
