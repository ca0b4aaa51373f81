// A close with data still to deliver, on a link that is down or slow.
#include "fabtests/faults/pieces.hpp"

namespace fabtest {
namespace {

// Rank 1 hears nothing while rank 0 runs `leave`, and for kOutage after that has begun.
void across_an_outage(const NodeBody& leave, const NodeBody& begin, const NodeBody& check) {
  TwoHosts().run(
      [&](Node& node) {
        greet(node);
        node.rank.await("dropping");
        leave(node);
        node.rank.publish("leaving");
        node.ep.close();
      },
      [&](Node& node) {
        greet(node);
        drop_arrivals();
        node.rank.publish("dropping");
        begin(node);
        node.rank.await("leaving", Meanwhile::kDoze);
        doze_for(kOutage);
        stop_dropping();
        check(node);
      });
}

void inject_over_slow_link() {
  constexpr size_t kSixSeconds = 750;
  TwoHosts().run(
      [](Node& node) {
        shell("tc qdisc add dev eth0 root tbf rate 4mbit burst 32k limit 64k");
        inject_pieces(node, node.other, kSixSeconds);
        node.ep.close();
        node.rank.publish("closed");
      },
      [](Node& node) {
        node.rank.await("closed", Meanwhile::kDoze);
        receive_pieces(node, kSixSeconds);
      });
}

TEST(NetDrain, OutlastsAnOutageAndASlowLink) {
  const NodeBody nothing = [](Node&) {};
  SideBySide cases;
  cases.start("injects", [&] {
    across_an_outage([](Node& node) { inject_pieces(node, node.other); }, nothing,
                     [](Node& node) { receive_pieces(node); });
  });
  cases.start("inject-complete sends", [&] {
    across_an_outage(
        [](Node& node) { node.rank.publish_value("completed", send_pieces_inject_complete(node)); },
        nothing,
        [](Node& node) { receive_pieces(node, node.rank.await_value<size_t>("completed")); });
  });
  cases.start("the response to a message that was received", [&] {
    const Bytes out = pattern(1, 8);
    across_an_outage(
        [](Node& node) { node.receive(8); },
        [&](Node& node) { post_flagged_send(node, node.other, out, 0, FI_MATCH_COMPLETE); },
        [&](Node& node) { node.cq.wait(&out); });
  });
  cases.start("a slow link", [] {
    const ShortPeerTimeout timeout;
    inject_over_slow_link();
  });
  cases.join();
}

TEST(NetDrain, ReportsAnEarlierLossThatHadNoErrorEntry) {
  const ShortPeerTimeout timeout;
  TwoHosts().run(
      [](Node& node) {
        greet(node);
        node.rank.await("dropping");
        const Bytes out(8);
        post_flagged_send(node, node.other, out, 0, FI_INJECT_COMPLETE);
        node.cq.wait(&out);
        doze_until("the timeout", [&] { return node.stats().net.peers == 0; });
        EXPECT_EQ(result_of_closing(node.ep), -FI_ETIMEDOUT);
        node.rank.publish("closed");
      },
      [](Node& node) {
        greet(node);
        drop_arrivals();
        node.rank.publish("dropping");
        node.rank.await("closed", Meanwhile::kDoze);
      });
}

}  // namespace
}  // namespace fabtest
