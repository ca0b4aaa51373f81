// A fabric that loses, moves and renumbers things while endpoints are open.
#include "fabtests/verbs/fabric_scenes.hpp"

namespace fabtest {
namespace {

void set_active(const char* nic, bool active) {
  fabric()->nics[nic].active = active;
  raise_event(nic, active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

int error_of_send(Endpoint& from, const Bytes& to) {
  const Bytes out = pattern(0, kLongMessage);
  from.post_send(from.av.insert(to), out);
  return from.cq.outcome(&out).err;
}

// Messages may go in datagrams until then.
void await_reads(TwoEnds& ends) {
  doze_until("RDMA read to come back", [&] {
    return carry(ends.one, ends.two, kLongMessage) == Way::kRead &&
           carry(ends.two, ends.one, kLongMessage) == Way::kRead;
  });
}

TEST(Resolution, IsTriedAgainAfterALostArp) {
  on_fabric(Link::kRoce, [] {
    TwoEnds ends;
    const auto answered_from = Clock::now() + 800ms;  // a closed port is given up before that
    fabric()->on_slow_call = [=](const std::string& call) {
      return call == "ibv_create_ah" && Clock::now() < answered_from ? ETIMEDOUT : 0;
    };
    carry(ends.one, ends.two);
  });
}

TEST(Resolution, EndsAtThePeerTimeoutOrWhenThereIsNoRoute) {
  const Setting timeout("FI_NET_PEER_TIMEOUT", "1");
  for (const int error : {ETIMEDOUT, ENETUNREACH}) {
    on_fabric(Link::kRoce, [=] {
      TwoEnds ends;
      fabric()->on_slow_call = [=](const std::string& call) {
        return call == "ibv_create_ah" ? error : 0;
      };
      EXPECT_EQ(error_of_send(ends.one, ends.two.name()),
                error == ETIMEDOUT ? FI_ETIMEDOUT : FI_EHOSTUNREACH);
    });
  }
}

TEST(Resolution, ForgetsThatThereWasNoRoute) {
  on_fabric(Link::kRoce, [] {
    TwoEnds ends;
    fabric()->on_slow_call = [](const std::string& call) {
      return call == "ibv_create_ah" ? ENETUNREACH : 0;
    };
    EXPECT_EQ(error_of_send(ends.one, ends.two.name()), FI_EHOSTUNREACH);
    doze_for(700ms);
    fabric()->on_slow_call = [](const std::string& call) {
      if (call == "ibv_create_ah") usleep(500'000);  // longer than a call bears having no route
      return 0;
    };
    carry(ends.one, ends.two);
  });
}

TEST(MovedAddress, IsResolvedAgainBySenderAndByReceiver) {
  for (const char* moved : {"nic1", "nic2"}) {
    on_fabric(Link::kRoce, [=] {
      TwoEnds ends;
      carry(ends.one, ends.two);
      progress_for(20ms);  // so that the receiver waits for nothing
      fabric()->nics[moved].mac = 99;
      carry(ends.one, ends.two);
      await_reads(ends);
    });
  }
}

TEST(OwnPort, MayBeDownForAWhile) {
  on_fabric(Link::kRoce, [] {
    TwoEnds ends;
    carry(ends.one, ends.two);
    set_active("nic1", false);
    const Bytes out = pattern(1, kLongMessage);
    ends.one.post_send(ends.one.av.insert(ends.two.name()), out);
    doze_for(2500ms);
    set_active("nic1", true);
    EXPECT_EQ(ends.two.receive(out.size()), out);
    ends.one.cq.wait(&out);
  });
}

TEST(OwnPort, FailsWhatIsPendingAtThePeerTimeoutAndRecovers) {
  const Setting timeout("FI_NET_PEER_TIMEOUT", "1");
  on_fabric(Link::kRoce, [] {
    TwoEnds ends;
    set_active("nic1", false);
    doze_for(500ms);
    EXPECT_EQ(error_of_send(ends.one, ends.two.name()), FI_ENETDOWN);
    set_active("nic1", true);
    send_until_it_arrives(ends.one, ends.one.av.insert(ends.two.name()), 7);
  });
}

TEST(PortEvent, AGidThatMovesInItsTableIsFollowed) {
  on_fabric(Link::kRoce, [] {
    TwoEnds ends;
    ends.expect_every_way();
    fabric()->nics["nic1"].gids = {{5, {"::ffff:127.0.0.1"}}};
    raise_event("nic1", IBV_EVENT_GID_CHANGE);
    carry(ends.one, ends.two);
    await_reads(ends);
    EXPECT_EQ(fabric()->timed_out_reads, 0U);
  });
}

TEST(PortEvent, APartitionThatMovesInItsTableIsFollowed) {
  on_fabric(Link::kInfiniBand, [] {
    TwoEnds ends;
    ends.expect_every_way();
    fabric()->nics["nic1"].partitions = {0x8001, 0xffff};
    raise_event("nic1", IBV_EVENT_PKEY_CHANGE);
    carry(ends.one, ends.two);
    await_reads(ends);
    EXPECT_EQ(fabric()->timed_out_reads, 0U);
  });
}

TEST(PortEvent, ANewLidFailsOldEndpointsAndServesNewOnes) {
  on_fabric(Link::kInfiniBand, [] {
    const auto domain = std::make_shared<Domain>(on_nic("nic1"));
    Endpoint old(domain, {});
    Endpoint peer(on_nic("nic2"));
    fabric()->nics["nic1"].lid = 40;
    raise_event("nic1", IBV_EVENT_LID_CHANGE);
    EXPECT_EQ(error_of_send(old, peer.name()), FI_EADDRNOTAVAIL);
    Endpoint fresh(domain, {});
    carry(peer, fresh);
  });
}

TEST(PortEvent, AFatalOneFailsWhatIsPending) {
  on_fabric(Link::kRoce, [] {
    TwoEnds ends;
    fabric()->nics["nic1"].active = false;
    raise_event("nic1", IBV_EVENT_DEVICE_FATAL);
    EXPECT_EQ(error_of_send(ends.one, ends.two.name()), FI_EIO);
  });
}

TEST(BlockedRc, IsRememberedAndTriedAgainLater) {
  on_fabric(Link::kRoce, [] {
    TwoEnds ends;
    Endpoint third(on_nic("nic3"));
    fabric()->passes_rc = false;
    for (int i = 0; i < 10; ++i)
      EXPECT_EQ(carry(ends.one, ends.two, kLongMessage), Way::kDatagrams);
    EXPECT_LE(fabric()->timed_out_reads, 2U);
    fabric()->passes_rc = true;
    EXPECT_EQ(carry(third, ends.two, kLongMessage), Way::kRead);
    await_reads(ends);
  });
}

TEST(NarrowPath, GivesItsMtuToRc) {
  on_fabric(Link::kRoce, [] {
    fabric()->path_mtu = 1024;
    TwoEnds ends;
    carry(ends.one, ends.two, 20 * kKiB);
    EXPECT_EQ(carry(ends.one, ends.two, kLongMessage), Way::kRead);
  });
}

}  // namespace
}  // namespace fabtest
