// Who gets in on verbs, where anybody may ask a port for its endpoint's address.
#include "fabtests/verbs/fabric_scenes.hpp"

namespace fabtest {
namespace {

TEST(VerbsAdmission, WhatThePortTellsLetsInOnlyHoldersOfTheUsersKey) {
  on_fabric(Link::kRoce, [] {
    Endpoint server(on_nic("nic1", {.service = "7001"}));
    const auto error_of_call_by_port = [&](Endpoint& client) {
      fi_addr_t address = FI_ADDR_NOTAVAIL;
      EXPECT_EQ(fi_av_insertsvc(client.av, "127.0.0.1", "7001", &address, 0, nullptr), 1);
      const Bytes message = pattern(1, 8);
      client.post_send(address, message);
      return client.cq.outcome(&message).err;
    };
    Endpoint same_user(on_nic("nic2"));
    const Setting another_user("FI_NET_USER_KEY", "another user's");
    Endpoint stranger(on_nic("nic3"));

    EXPECT_EQ(error_of_call_by_port(stranger), FI_EACCES);
    EXPECT_EQ(server.stats().net.rx_messages, 0U);
    EXPECT_EQ(error_of_call_by_port(same_user), 0);
    EXPECT_EQ(carry(stranger, server, kLongMessage), Way::kRead);  // by its whole address
  });
}

}  // namespace
}  // namespace fabtest
