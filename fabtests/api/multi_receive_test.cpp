// One buffer that takes many messages.
#include "fabtests/api/common.hpp"

namespace fabtest {
namespace {

void connect_with_minimum(Node& node, size_t minimum) {
  FI_CHECK(set_option(node.ep.fid(), FI_OPT_MIN_MULTI_RECV, minimum));
  EXPECT_EQ(get_option<size_t>(node.ep.fid(), FI_OPT_MIN_MULTI_RECV), minimum);
  node.connect();
}

void post_multi(Node& node, Bytes& buffer) {
  FI_CHECK(receive_untagged(node, {.bytes = buffer, .context = &buffer, .flags = FI_MULTI_RECV}));
}

// The messages that land in a buffer until it is released, as they are at that moment.
std::vector<Bytes> messages_until_release(Node& node, const Bytes& buffer) {
  std::vector<std::span<const uint8_t>> places;
  for (bool released = false; !released;) {
    const Completion done = node.cq.wait(&buffer);
    released = (done.flags & FI_MULTI_RECV) != 0;
    if ((done.flags & FI_RECV) == 0) continue;
    const std::span place(static_cast<const uint8_t*>(done.buf), done.len);
    EXPECT_GE(place.data(), buffer.data());
    EXPECT_LE(place.data() + place.size(), buffer.data() + buffer.size());
    places.push_back(place);
  }
  std::ranges::sort(places, {}, [](auto place) { return place.data(); });
  std::vector<Bytes> messages(places.size());
  std::ranges::transform(places, messages.begin(),
                         [](auto place) { return Bytes(place.begin(), place.end()); });
  return messages;
}

TEST(MultiReceive, PacksMessagesUntilLessThanTheMinimumIsLeft) {
  for (const size_t size : {64, 8192, 200'000}) {
    run_pair({.enable = false}, [size](Node& node) {
      connect_with_minimum(node, size);
      std::vector<Bytes> messages(8);
      for (size_t n = 0; n < messages.size(); ++n) messages[n] = pattern(n, size);
      // The first buffer is there before its messages, the second only after them.
      Bytes buffer(4 * size + size / 2);
      if (!node.first()) post_multi(node, buffer);
      node.rank.barrier();
      if (node.first()) {
        for (Bytes& message : messages) FI_CHECK(send_untagged(node, {message, node.other}));
        node.send(node.other, {});
        node.cq.drain(messages.size());
        return;
      }
      node.receive(0);
      EXPECT_TRUE(
          std::ranges::equal(messages_until_release(node, buffer), std::span(messages).first(4)));
      post_multi(node, buffer);
      EXPECT_TRUE(
          std::ranges::equal(messages_until_release(node, buffer), std::span(messages).last(4)));
      EXPECT_TRUE(node.cq.stays_empty());
    });
  }
}

TEST(MultiReceive, IsReleasedOnlyAfterASlowMessageHasLanded) {
  run_ranks(3, [](Rank& rank) {
    Node node(rank, with_remote_rank(rank, 1, {.enable = false}));
    connect_with_minimum(node, 64);
    Bytes large = pattern(1, 8 * kMiB);
    Bytes small = pattern(2, 64);
    if (rank.id() == 0) {
      Bytes buffer(large.size() + 2 * small.size());
      node.receive(0);
      rank.barrier();
      node.receive(0);
      post_multi(node, buffer);
      progress_for(5ms);
      rank.barrier();
      EXPECT_TRUE(messages_until_release(node, buffer) == (std::vector{large, small, small}));
      EXPECT_TRUE(node.cq.stays_empty());
    } else if (rank.id() == 1) {
      FI_CHECK(send_untagged(node, {.bytes = large, .peer = node.peers[0], .context = &large}));
      node.send(node.peers[0], {});
      rank.barrier();
      rank.barrier(Meanwhile::kIdle);  // which holds up its data
      node.cq.wait(&large);
    } else {
      rank.barrier();
      for (int i = 0; i < 2; ++i)
        FI_POST(fi_inject(node, small.data(), small.size(), node.peers[0]));
      node.send(node.peers[0], {});
      rank.barrier();
    }
    rank.barrier();
  });
}

TEST(MultiReceive, ItsReleaseIsReportedUnderSelectiveCompletion) {
  run_nodes(1, {.cq_bind_flags = FI_SELECTIVE_COMPLETION, .enable = false}, [](Node& node) {
    connect_with_minimum(node, 8);
    Bytes buffer(16);
    post_multi(node, buffer);
    for (int i = 0; i < 2; ++i) FI_POST(fi_inject(node, "1234567", 8, node.self));
    EXPECT_NE(node.cq.wait(&buffer).flags & FI_MULTI_RECV, 0U);
    EXPECT_TRUE(node.cq.stays_empty());
  });
}

TEST(MultiReceive, AHalfUsedBufferCanBeCancelled) {
  run_nodes(1, {.enable = false}, [](Node& node) {
    connect_with_minimum(node, 8);
    Bytes buffer(64);
    post_multi(node, buffer);
    FI_POST(fi_inject(node, "1234567", 8, node.self));
    EXPECT_EQ(node.cq.wait(&buffer).flags, FI_RECV | FI_MSG);
    FI_CHECK(fi_cancel(node.ep.fid(), &buffer));
    EXPECT_EQ(node.cq.outcome(&buffer).err, FI_ECANCELED);
    FI_POST(fi_inject(node, "1234567", 8, node.self));
    EXPECT_TRUE(node.cq.stays_empty());
  });
}

}  // namespace
}  // namespace fabtest
