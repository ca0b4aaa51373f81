// Sends that name no completion level, frame by frame.
#include "tests/engine/scripted_peer.hpp"

namespace netshm::test {
namespace {

void poll(ScriptedPeer& peer) {
  peer.in_poll([](TransportHost&) {});
}

/// Polls before and after a time in which nothing moves.
void stall(ScriptedPeer& peer) {
  poll(peer);
  peer.now += 1ms;
  poll(peer);
}

TEST(EarlySend, CompletesOnceAtTheNextPollAndAsksForNoAcknowledgement) {
  for (const PathTraits path : {kDatagrams, kKernelStream}) {
    ScriptedPeer peer(path);
    const std::string payload(kLongestPayload, 'a');
    for (const bool fast : {false, true}) {
      ASSERT_TRUE(fast ? peer.send_short(payload, 1) : !peer.send(payload, 1));
      EXPECT_FALSE(peer.path.options.zero_copy);
      EXPECT_FALSE(peer.path.options.awaited);
      poll(peer);
      EXPECT_EQ(peer.outcomes(), Outcomes{0});
      peer.acknowledge();
      EXPECT_EQ(peer.outcomes(), Outcomes{});
    }
  }
}

TEST(EarlySend, WaitsForItsBytesToLeaveButNotForLong) {
  ScriptedPeer peer(kDatagrams);
  peer.send("gone", 1);
  peer.send("held", 2);
  peer.path.unsent_bytes = 1;
  poll(peer);
  EXPECT_EQ(peer.path.flushed_as, Flush::now);
  EXPECT_EQ(peer.outcomes(), Outcomes{0});
  stall(peer);
  EXPECT_EQ(peer.outcomes(), Outcomes{0});
}

TEST(EarlySend, DoesNotKeepASleeperWaiting) {
  ScriptedPeer peer(kDatagrams);
  peer.path.room = 0;
  peer.send("held", 1);
  peer.rig.ctx.arm(false);
  EXPECT_EQ(peer.outcomes(), Outcomes{0});
}

TEST(EarlySend, WaitsUntilThePeerHasFirstAnswered) {
  ScriptedPeer peer(kDatagrams, {});
  peer.send("first", 1);
  stall(peer);
  EXPECT_EQ(peer.outcomes(), Outcomes{});
  peer.grant({.requests = kHeaderCost});
  EXPECT_EQ(peer.outcomes(), Outcomes{0});
}

TEST(EarlySend, IsCopiedWhereverItStalls) {
  for (const PathTraits path : {kRings, kDatagrams}) {
    ScriptedPeer peer(path, {.requests = kHeaderCost});
    std::string cut = "in a full channel";
    std::string queued = "without credit";
    peer.path.room = sizeof(Frame) + 2;
    peer.send(cut, 1);
    peer.send(queued, 2);
    stall(peer);
    EXPECT_EQ(peer.outcomes(), (Outcomes{0, 0}));

    std::ranges::fill(cut, '?');
    std::ranges::fill(queued, '?');
    peer.path.room = SIZE_MAX;
    peer.grant({.requests = kHeaderCost});
    peer.expect({.tag = 1, .payload = "in a full channel"});
    peer.expect({.tag = 2, .payload = "without credit"});
    peer.acknowledge();
    EXPECT_EQ(peer.outcomes(), Outcomes{});
  }
}

TEST(EarlySend, IsCopiedIfItsReceiverHasNoRoomForIt) {
  ScriptedPeer peer(kDatagrams, {.requests = kMiB});
  std::string payload(200, 'a');
  peer.send(payload, 5);
  const RequestHeader rts = peer.next_frame().request;
  stall(peer);
  EXPECT_EQ(peer.outcomes(), Outcomes{0});

  std::ranges::fill(payload, '?');
  peer.acknowledge();
  peer.receive({Kind::cts, Frame::kHasId, rts.id, 200, "", {.id = 9}});
  peer.expect({.kind = Kind::data, .tag = 9, .payload = std::string(200, 'a')});
}

TEST(EarlySend, IsCopiedForABurstAndNotForAStreamThatStaysAhead) {
  ScriptedPeer peer(kDatagrams);
  const std::string payload(kLongestPayload, 'a');
  peer.path.room = 0;
  for (int i = 0; i < 20; ++i) peer.send(payload, 1);
  stall(peer);
  EXPECT_EQ(peer.outcomes().size(), 2 * kMiB / payload.size());
}

TEST(EarlySend, IsNotOneAboveTheEagerLimit) {
  ScriptedPeer peer(kDatagrams);
  peer.path.eager_limit = 100;
  const std::string payload(101, 'a');
  peer.send(payload, 5);
  stall(peer);
  EXPECT_EQ(peer.outcomes(), Outcomes{});
}

TEST(EarlySend, PastTheSendLimitWaitsForItsAcknowledgementAndHoldsUpLaterOnes) {
  ScriptedPeer peer(kDatagrams, {kMiB, kMiB}, {.send_limit = 20 * kKiB});
  const std::string payload(4 * kKiB, 'a');
  for (int i = 0; i < 3; ++i) peer.send(payload, 1);
  EXPECT_TRUE(peer.path.options.zero_copy);
  EXPECT_TRUE(peer.path.options.awaited);
  peer.send("short", 2);
  stall(peer);
  EXPECT_EQ(peer.outcomes(), (Outcomes{0, 0}));
  peer.acknowledge();
  EXPECT_EQ(peer.outcomes(), (Outcomes{0, 0}));

  peer.send(payload, 1);
  poll(peer);
  EXPECT_EQ(peer.outcomes(), Outcomes{0}) << "the room has come back";
}

TEST(EarlySend, ThatIsLostHasAnErrorEntryWithoutItsContext) {
  ScriptedPeer peer(kDatagrams);
  int context = 0;
  peer.send("arrives", 1, 0, &context);
  peer.acknowledge();
  peer.send("lost", 2, 0, &context);
  poll(peer);
  ASSERT_EQ(peer.completions.size(), 2);
  EXPECT_EQ(peer.completions.back().first.context, &context);
  EXPECT_EQ(peer.outcomes(), (Outcomes{0, 0}));

  peer.lose();
  ASSERT_EQ(peer.completions.size(), 1);
  EXPECT_EQ(peer.completions[0].first.context, nullptr);
  EXPECT_EQ(peer.outcomes(), Outcomes{FI_ETIMEDOUT});
}

TEST(EarlySend, StillHoldsUpAFenceWhichThenAsksForTheAcknowledgement) {
  ScriptedPeer peer(kDatagrams);
  peer.send("before", 1);
  peer.send("fenced", 2, FI_FENCE);
  stall(peer);
  EXPECT_EQ(peer.outcomes(), Outcomes{0});
  EXPECT_EQ(peer.path.asked_for_acknowledgement, 1);
}

TEST(EarlySend, BehindAFenceIsNotReadBeforeItsTurn) {
  ScriptedPeer peer(kDatagrams);
  std::string payload = "stale";
  peer.send("before", 1, FI_TRANSMIT_COMPLETE);
  peer.send("fenced", 2, FI_FENCE);
  peer.send(payload, 3);
  stall(peer);
  EXPECT_EQ(peer.outcomes(), Outcomes{});

  std::ranges::copy(std::string_view("fresh"), payload.begin());
  peer.acknowledge();
  peer.expect({.tag = 1, .payload = "before"});
  peer.expect({.tag = 2, .payload = "fenced"});
  peer.expect({.tag = 3, .payload = "fresh"});
}

/// Applications answer -FI_EAGAIN by sleeping until their next completion.
TEST(EarlySend, LeavesACompletionOwedWhenASendIsRefused) {
  const std::string payload(kKiB, 'a');
  for (const auto& [config, flags] : {std::pair<ContextConfig, uint64_t>{{.tx_size = 16}, 0},
                                      {{.send_limit = 16 * kKiB}, FI_INJECT}}) {
    ScriptedPeer peer(kDatagrams, {kMiB, kMiB}, config);
    size_t accepted = 0;
    for (; peer.send(payload, 1, flags) == 0; ++accepted) stall(peer);
    const size_t early = peer.outcomes().size();
    EXPECT_LT(early, accepted);
    peer.acknowledge();
    EXPECT_EQ(early + peer.outcomes().size(), accepted);
  }
}

}  // namespace
}  // namespace netshm::test
