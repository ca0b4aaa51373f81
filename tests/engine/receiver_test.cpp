// The receiving half of a session, frame by frame.
#include "tests/engine/scripted_peer.hpp"

namespace netshm::test {
namespace {

WireFrame rts_of(uint64_t size) {
  return {.flags = Frame::kRts | Frame::kHasId, .tag = 1, .request = {.id = 4, .size = size}};
}

TEST(Receiver, TakesAMessageThatIsCutAnywhere) {
  const std::string frame = WireFrame{.tag = 1, .payload = "hello"}.encode();
  ScriptedPeer peer(kRings);
  for (size_t cut = 1; cut < frame.size(); ++cut) {
    std::string buffer = "......";
    peer.post(buffer, 1);
    peer.receive(frame.substr(0, cut));
    EXPECT_EQ(peer.outcomes(), Outcomes{});
    peer.receive(frame.substr(cut));
    EXPECT_EQ(peer.outcomes(), Outcomes{0});
    EXPECT_EQ(buffer, "hello.");
  }
}

TEST(Receiver, TakesARunOfRecordsUpToOneThatIsNotAWholeMessage) {
  const std::string whole = WireFrame{.tag = 1, .payload = "one"}.encode();
  const std::string others[] = {whole.substr(0, 5), whole.substr(0, whole.size() - 1), whole + "x",
                                WireFrame{.kind = Kind::credit}.encode()};
  for (const std::string& other : others) {
    ScriptedPeer peer(kRings);
    std::string buffer = "...";
    peer.post(buffer, 1);
    std::array<Line, 4> lines{};
    uint32_t stamp = 0;
    for (const std::string& content : {whole, whole, other, whole}) {
      copy_bytes(lines.at(stamp).content.data(), bytes_in(content));
      lines.at(stamp).header = (stamp + 1) | content.size() << 32;
      ++stamp;
    }
    RecordRun run{{lines.data(), 1}, lines.end(), lines.end()};
    peer.in_poll([&](TransportHost& host) { host.received_run(peer.path, run); });
    EXPECT_EQ(run.next.stamp, 3);
    EXPECT_EQ(peer.outcomes(), Outcomes{0});

    std::string late = "...";
    peer.post(late, 1);
    EXPECT_EQ(buffer + late, "oneone");
  }
}

TEST(Receiver, LetsThePathLandAPayloadInPlace) {
  ScriptedPeer peer(kKernelStream);
  const auto place = [&] {
    MutableBytes result;
    peer.in_poll([&](TransportHost& host) { result = host.landing_place(peer.path); });
    return result;
  };
  std::string buffer = "........";
  peer.post(buffer, 1);
  EXPECT_TRUE(place().empty()) << "a head comes first";

  peer.receive(WireFrame{.tag = 1, .payload = "landed"}.encode().substr(0, sizeof(Frame) + 2));
  ASSERT_EQ(place().data(), room_in(buffer).data() + 2);
  ASSERT_EQ(place().size(), 4) << "what follows the payload is another frame's";
  buffer.replace(2, 4, "nded");
  peer.in_poll([&](TransportHost& host) { host.landed(peer.path, 4); });
  EXPECT_EQ(peer.outcomes(), Outcomes{0});
  EXPECT_EQ(buffer, "landed..");
  EXPECT_TRUE(place().empty());

  peer.post(buffer, 2);
  peer.receive({.tag = 2, .payload = "next"});
  EXPECT_EQ(buffer, "nexted..");
}

TEST(Receiver, OffersNoPlaceBeyondTheBufferOrAfterItWasTakenBack) {
  for (const bool taken_back : {false, true}) {
    ScriptedPeer peer(kKernelStream);
    std::string buffer = taken_back ? "........" : "..";
    peer.post(buffer, 1);
    const std::string frame = WireFrame{.tag = 1, .payload = "landed"}.encode();
    peer.receive(frame.substr(0, sizeof(Frame) + 2));
    if (taken_back) peer.rig.ctx.unbind(false);
    peer.in_poll([&](TransportHost& host) { EXPECT_TRUE(host.landing_place(peer.path).empty()); });
    peer.receive(frame.substr(sizeof(Frame) + 2));
    EXPECT_EQ(buffer, taken_back ? "la......" : "la");
    EXPECT_EQ(peer.outcomes(), taken_back ? Outcomes{} : Outcomes{FI_ETRUNC});
  }
}

TEST(Receiver, ConfirmsARunOfMessagesWithOneFrame) {
  ScriptedPeer peer(kRings);
  const std::string message = WireFrame{.flags = Frame::kConfirm, .payload = "a"}.encode();
  peer.receive(message + message + message);
  peer.expect({.kind = Kind::response, .flags = Frame::kInline, .tag = 3});
  EXPECT_FALSE(peer.has_written_more());
}

TEST(Receiver, AnswersAnRtsOnlyOnceItsReceiveIsPosted) {
  ScriptedPeer peer(kRings);
  peer.receive(rts_of(6));
  EXPECT_FALSE(peer.has_written_more());

  std::string buffer = "......";
  peer.post(buffer, 1);
  const uint32_t sink = peer.expect({Kind::cts, Frame::kHasId, 4, 6}).request.id;
  peer.receive({.kind = Kind::data, .tag = sink, .payload = "abc"});
  EXPECT_EQ(peer.outcomes(), Outcomes{});
  peer.receive({.kind = Kind::data, .tag = sink, .data = 3, .payload = "def"});
  EXPECT_EQ(peer.outcomes(), Outcomes{0});
  EXPECT_EQ(buffer, "abcdef");
  peer.expect({.kind = Kind::response, .tag = 4});
}

TEST(Receiver, AsksForNoMoreThanItsBufferHolds) {
  ScriptedPeer peer(kRings);
  std::string buffer = "..";
  peer.post(buffer, 1);
  peer.receive(rts_of(1000));
  const uint32_t sink = peer.expect({Kind::cts, Frame::kHasId, 4, 2}).request.id;
  peer.receive({.kind = Kind::data, .tag = sink, .payload = "ab"});
  EXPECT_EQ(peer.outcomes(), Outcomes{FI_ETRUNC});
}

TEST(Receiver, AbortsTheChannelOnDataThatNoCtsAskedFor) {
  for (const auto& [offset, payload] : {std::pair{0U, "too long"}, std::pair{1U, "gap"}}) {
    ScriptedPeer peer(kRings);
    std::string buffer = "......";
    peer.post(buffer, 1);
    peer.receive(rts_of(6));
    const uint32_t sink = peer.next_frame().request.id;
    peer.receive({.kind = Kind::data, .tag = sink, .data = offset, .payload = payload});
    EXPECT_EQ(peer.path.aborted_with, FI_EIO);
    EXPECT_EQ(buffer, "......");
  }
}

TEST(Receiver, AnswersInlineAccessesInTheirOrder) {
  ScriptedPeer peer(kRings);
  std::string memory = "......";
  const Bench::Region region = peer.bench.expose(room_in(memory), 8);
  const auto write = [](uint64_t key, uint64_t address) {
    return WireFrame{Kind::write, Frame::kInline, key, address, "ab"}.encode();
  };
  peer.receive(write(8, 0) + write(9, 2) + write(8, 4));
  peer.expect({Kind::response, Frame::kInline, 2, FI_EACCES});
  peer.expect({Kind::response, Frame::kInline, 1});
  EXPECT_EQ(memory, "ab..ab");
}

TEST(Receiver, AnswersAReadWithTheRegionsBytes) {
  ScriptedPeer peer(kDatagrams);
  std::string memory = "abcdef";
  const Bench::Region region = peer.bench.expose(room_in(memory), 8);
  peer.receive({.kind = Kind::read,
                .flags = Frame::kHasId,
                .request = {.id = 3, .size = 4},
                .range = fi_rma_iov{.addr = 1, .len = 4, .key = 8}});
  peer.expect({.kind = Kind::response, .tag = 3, .payload = "bcde"});
}

}  // namespace
}  // namespace netshm::test
