// The sending half of a session, frame by frame.
#include "tests/engine/scripted_peer.hpp"

namespace netshm::test {
namespace {

constexpr uint8_t kRendezvous = Frame::kRts | Frame::kHasId;

TEST(Sender, WaitsForCreditAndThenKeepsTheOrder) {
  ScriptedPeer peer(kRings, {});
  peer.send("first", 1);
  peer.send("second", 2);
  EXPECT_FALSE(peer.has_written_more());
  EXPECT_TRUE(peer.path.backlog);

  peer.grant({.requests = kHeaderCost});
  peer.expect({.tag = 1, .payload = "first"});
  EXPECT_FALSE(peer.has_written_more());

  peer.grant({.requests = kHeaderCost});
  peer.expect({.tag = 2, .payload = "second"});
  EXPECT_FALSE(peer.path.backlog);
  EXPECT_EQ(peer.outcomes(), (Outcomes{0, 0}));
}

TEST(Sender, RefusesMoreThanItsQueueHolds) {
  ScriptedPeer peer(kDatagrams, {kMiB, kMiB}, {.tx_size = 2});
  EXPECT_EQ(peer.send("a", 1), 0);
  EXPECT_EQ(peer.send("b", 2), 0);
  EXPECT_EQ(peer.send("c", 3), -FI_EAGAIN);
  peer.acknowledge();
  EXPECT_EQ(peer.send("c", 3), 0);
}

TEST(Sender, GoesOnWhereAFullChannelCutAFrame) {
  ScriptedPeer peer(kRings);
  peer.path.room = 10;
  peer.send("in two writes", 1);
  peer.send("behind it", 2);
  EXPECT_EQ(peer.outcomes(), Outcomes{});

  peer.path.room = SIZE_MAX;
  peer.in_poll([](TransportHost& host) { host.writable(); });
  peer.expect({.tag = 1, .payload = "in two writes"});
  peer.expect({.tag = 2, .payload = "behind it"});
  EXPECT_EQ(peer.outcomes(), (Outcomes{0, 0}));
}

TEST(Sender, TellsThePathOfABurst) {
  ScriptedPeer peer(kDatagrams);
  peer.send("a", 1, FI_MORE);
  EXPECT_EQ(peer.path.flushed_as, Flush::more_follows);
  ASSERT_TRUE(peer.send_short("b", 2));
  EXPECT_EQ(peer.path.flushed_as, Flush::soon);
}

/// What completes a send on each kind of path, by the general way and by the fast one.
TEST(Sender, CompletesAMessageWhenItsLevelIsReached) {
  struct Case {
    PathTraits path;
    uint64_t level;
    Until until;
  };
  const std::array<Case, 9> cases{{{kRings, FI_INJECT_COMPLETE, Until::written},
                                   {kRings, FI_TRANSMIT_COMPLETE, Until::written},
                                   {kRings, FI_DELIVERY_COMPLETE, Until::response},
                                   {kDatagrams, FI_INJECT_COMPLETE, Until::written},
                                   {kDatagrams, FI_TRANSMIT_COMPLETE, Until::acknowledged},
                                   {kDatagrams, FI_DELIVERY_COMPLETE, Until::acknowledged},
                                   {kKernelStream, FI_INJECT_COMPLETE, Until::written},
                                   {kKernelStream, FI_TRANSMIT_COMPLETE, Until::acknowledged},
                                   {kKernelStream, FI_DELIVERY_COMPLETE, Until::response}}};
  for (const Case& each : cases) {
    ScriptedPeer peer(each.path);
    const auto done_if = [&](Until now) { return each.until == now ? Outcomes{0} : Outcomes{}; };
    const bool confirms = each.until == Until::response;
    for (const bool fast : {false, true}) {
      SCOPED_TRACE(text("case {}, fast {}", &each - cases.data(), fast));
      ASSERT_TRUE(fast ? peer.send_short("hi", 7, each.level) : !peer.send("hi", 7, each.level));
      peer.expect({.flags = confirms ? Frame::kConfirm : uint8_t{}, .tag = 7, .payload = "hi"});
      if (!each.path.completes_on_write) {
        EXPECT_EQ(peer.path.options.awaited, each.until == Until::acknowledged);
      }
      EXPECT_EQ(peer.outcomes(), done_if(Until::written));
      peer.acknowledge();
      EXPECT_EQ(peer.outcomes(), done_if(Until::acknowledged));
      if (confirms) peer.receive({.kind = Kind::response, .flags = Frame::kInline, .tag = 1});
      EXPECT_EQ(peer.outcomes(), done_if(Until::response));
    }
  }
}

TEST(Sender, SaysThatNobodyWaitsForAnInject) {
  ScriptedPeer peer(kDatagrams);
  peer.send("a", 1, FI_INJECT | kSilent);
  EXPECT_FALSE(peer.path.options.awaited);
  ASSERT_TRUE(peer.send_short("b", 2, FI_INJECT | kSilent));
  EXPECT_FALSE(peer.path.options.awaited);
}

TEST(Sender, SendsWhatACtsAsksForAndCompletesOnTheResponse) {
  ScriptedPeer peer(kRings);
  peer.path.eager_limit = 100;
  peer.path.data_frame = kKiB;
  const std::string payload = std::string(kKiB, 'a') + "bbcc";
  peer.send(payload, 5);
  const RequestHeader rts = peer.expect({.flags = kRendezvous, .tag = 5}).request;
  EXPECT_EQ(rts.size, payload.size());

  peer.receive({Kind::cts, Frame::kHasId, rts.id, kKiB + 2, "", {.id = 9}});
  peer.expect({.kind = Kind::data, .tag = 9, .payload = std::string(kKiB, 'a')});
  peer.expect({.kind = Kind::data, .tag = 9, .data = kKiB, .payload = "bb"});
  EXPECT_EQ(peer.outcomes(), Outcomes{});

  peer.receive({.kind = Kind::response, .tag = rts.id});
  EXPECT_EQ(peer.outcomes(), Outcomes{0});
}

TEST(Sender, SendsAnRtsForAPayloadThatItHasNoCreditFor) {
  ScriptedPeer peer(kRings, {.requests = kMiB});
  const std::string payload(200, 'a');
  peer.send(payload, 5);
  const RequestHeader rts =
      peer.expect({.flags = kRendezvous | Frame::kMayBuffer, .tag = 5}).request;
  peer.receive({.kind = Kind::response, .tag = rts.id, .data = FI_ECONNRESET});
  EXPECT_EQ(peer.outcomes(), Outcomes{FI_ECONNRESET});
}

TEST(Sender, HoldsAFencedSendUntilTheEarlierOnesAreComplete) {
  ScriptedPeer peer(kDatagrams);
  peer.send("before", 1);
  peer.send("fenced", 2, FI_FENCE);
  peer.expect({.tag = 1, .payload = "before"});
  EXPECT_FALSE(peer.has_written_more());
  peer.acknowledge();
  peer.expect({.tag = 2, .payload = "fenced"});
}

TEST(Sender, RefundsCreditThatIsRecalled) {
  ScriptedPeer peer(kRings, {kLeastRequestWindow + 512, 4096});
  peer.receive({.kind = Kind::credit, .flags = Frame::kRecall});
  peer.expect({.kind = Kind::refund, .tag = Credit{512, 4096}.packed()});
}

TEST(Sender, WritesNoMoreAfterACancelledPayloadCouldNotBeCopied) {
  ScriptedPeer peer(kDatagrams);
  peer.send("cancelled", 1);
  peer.expect({.tag = 1, .payload = "cancelled"});
  peer.path.lacks_memory = true;
  peer.rig.ctx.unbind(true);
  EXPECT_EQ(peer.path.aborted_with, FI_ENOMEM);

  EXPECT_FALSE(peer.send_short("fast", 2));
  peer.send("queued", 3);
  EXPECT_FALSE(peer.has_written_more());
}

TEST(Sender, AbortsTheChannelOnAReplyThatFitsNothing) {
  const std::string payload(200, 'a');
  using Reply = WireFrame (*)(uint32_t id);
  const std::array<Reply, 3> replies{
      [](uint32_t id) { return WireFrame{.kind = Kind::response, .tag = id + 1}; },
      [](uint32_t id) {
        return WireFrame{Kind::cts, Frame::kHasId, id, 201};
      },
      [](uint32_t) {
        return WireFrame{Kind::response, Frame::kInline, 1};
      }};
  for (const Reply reply : replies) {
    ScriptedPeer peer(kRings);
    peer.path.eager_limit = 100;
    peer.send(payload, 5);
    peer.receive(reply(peer.next_frame().request.id));
    EXPECT_EQ(peer.path.aborted_with, FI_EIO);
    EXPECT_EQ(peer.outcomes(), Outcomes{});
  }
}

TEST(Sender, SendsALongMessageEagerIfThePathPrefersThatAndThereIsCredit) {
  ScriptedPeer peer(kRings, {kMiB, 3 * kMiB / 2});
  const std::string longest(kLongestFrame, 'x');
  const std::string too_long = longest + 'x';
  const auto goes_eager = [&](const std::string& message) {
    EXPECT_EQ(peer.send(message, 1), 0);
    return !(peer.next_frame().flags & Frame::kRts);
  };
  EXPECT_FALSE(goes_eager(longest));
  peer.path.likes_eager = true;
  EXPECT_FALSE(goes_eager(too_long));
  EXPECT_TRUE(goes_eager(longest));
  EXPECT_FALSE(goes_eager(longest));
  EXPECT_EQ(peer.outcomes(), Outcomes{0});
}

}  // namespace
}  // namespace netshm::test
