// Bursts of messages from several senders, which a provider may deliver many at a time.
#include <random>

#include "fabtests/api/common.hpp"

namespace fabtest {
namespace {

constexpr int kSenders = 2;
constexpr size_t kMessagesEach = 300;
constexpr size_t kRoom = 700;

/// One way to receive, drawn from a seed.
struct Style {
  explicit Style(unsigned seed) : dice(seed) {}
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[dice() % choices.size()];
  }

  std::minstd_rand dice;
  const fi_cq_format format =
      pick({FI_CQ_FORMAT_CONTEXT, FI_CQ_FORMAT_MSG, FI_CQ_FORMAT_DATA, FI_CQ_FORMAT_TAGGED});
  const size_t entries_per_read = pick({1, 5, 64});
  const bool selective = pick({false, true});
  const bool posts_late = pick({false, false, true});
};

size_t size_of_message(size_t index) {
  constexpr std::array<size_t, 8> kSizes = {8, 0, 32, 33, 100, 5, 540, kRoom};
  return kSizes.at(index / 20 % kSizes.size());
}
bool has_data(size_t index) { return index / 7 % 2 == 0; }
uint64_t label_of(int sender, size_t index) { return sender * kMessagesEach + index; }

void send_burst(Node& node) {
  std::vector<Bytes> messages(kMessagesEach);
  for (size_t index = 0; index < kMessagesEach; ++index) {
    const uint64_t label = label_of(node.rank.id(), index);
    Bytes& message = messages[index] = pattern(label, size_of_message(index));
    iovec part{message.data(), message.size()};
    const fi_msg_tagged msg{&part, nullptr, 1, node.peers[0], label, 0, &message, label};
    FI_POST(fi_tsendmsg(node, &msg, FI_COMPLETION | (has_data(index) ? FI_REMOTE_CQ_DATA : 0)));
  }
  node.cq.drain(kMessagesEach);
}

struct Posted {
  int sender;
  size_t index;
  bool reported;
  Bytes bytes = Bytes(kRoom);
};

void check_entry(const Style& style, const Posted& posted, const fi_cq_tagged_entry& entry) {
  if (style.format == FI_CQ_FORMAT_CONTEXT) return;
  EXPECT_EQ(entry.flags & (FI_RECV | FI_TAGGED), FI_RECV | FI_TAGGED);
  EXPECT_EQ((entry.flags & FI_REMOTE_CQ_DATA) != 0, has_data(posted.index));
  EXPECT_EQ(entry.len, size_of_message(posted.index));
  if (style.format == FI_CQ_FORMAT_MSG) return;
  const uint64_t label = label_of(posted.sender, posted.index);
  EXPECT_TRUE(!has_data(posted.index) || entry.data == label);
  EXPECT_TRUE(style.format != FI_CQ_FORMAT_TAGGED || entry.tag == label);
}

/// Reads so many entries, into an array that has no room for one more than it asks for.
void read_entries(Node& node, const Style& style, size_t wanted) {
  constexpr std::array kSizes = {sizeof(fi_cq_entry), sizeof(fi_cq_msg_entry),
                                 sizeof(fi_cq_data_entry), sizeof(fi_cq_tagged_entry)};
  const size_t size = kSizes.at(style.format - FI_CQ_FORMAT_CONTEXT);
  Bytes array(style.entries_per_read * size);
  std::vector<fi_addr_t> sources(style.entries_per_read);
  std::array<size_t, kSenders + 1> lowest_next{};
  for (const auto end = std::chrono::steady_clock::now() + kPatience; wanted > 0;) {
    ASSERT_LT(std::chrono::steady_clock::now(), end) << wanted << " entries are missing";
    const ssize_t count = fi_cq_readfrom(node.cq, array.data(), sources.size(), sources.data());
    ASSERT_TRUE(count == -FI_EAGAIN || (count > 0 && size_t(count) <= wanted)) << count;
    for (ssize_t i = 0; i < count; ++i, --wanted) {
      fi_cq_tagged_entry entry{};
      std::memcpy(&entry, &array[i * size], size);
      const auto& posted = *static_cast<const Posted*>(entry.op_context);
      EXPECT_TRUE(posted.reported);
      EXPECT_GE(posted.index, std::exchange(lowest_next.at(posted.sender), posted.index + 1));
      EXPECT_EQ(sources[i], node.peers[posted.sender]);
      check_entry(style, posted, entry);
    }
  }
}

void receive_bursts(Node& node, Style& style, Counter& counter) {
  if (style.posts_late) {
    node.rank.barrier();
    wait_until("a first burst", [&] { return node.stats().unexpected_messages > 0; });
  }
  std::deque<Posted> all;
  size_t reported = 0;
  for (std::array<size_t, kSenders + 1> next{}; all.size() < kSenders * kMessagesEach;) {
    const int sender = style.pick({1, 2});
    for (int run = style.pick({1, 1, 90}); run > 0 && next.at(sender) < kMessagesEach; --run) {
      const bool wanted = !style.selective || style.pick({false, true});
      Posted& posted = all.emplace_back(Posted{sender, next.at(sender)++, wanted});
      iovec part{posted.bytes.data(), kRoom};
      const fi_msg_tagged msg{&part, nullptr, 1, node.peers[sender], 0, UINT32_MAX, &posted, 0};
      FI_CHECK(fi_trecvmsg(node, &msg, wanted ? FI_COMPLETION : 0));
      reported += wanted;
    }
  }
  if (!style.posts_late) node.rank.barrier(Meanwhile::kIdle);
  read_entries(node, style, reported);
  counter.reach(all.size());
  EXPECT_EQ(counter.value(), all.size());
  EXPECT_FALSE(node.cq.poll());
  for (Posted& posted : all) {
    Bytes expected = pattern(label_of(posted.sender, posted.index), size_of_message(posted.index));
    expected.resize(kRoom);
    ASSERT_EQ(posted.bytes, expected) << "message " << posted.index << " of " << posted.sender;
  }
}

TEST(Burst, ReachesItsReceivesInOrderHoweverTheyArePostedAndRead) {
  for (unsigned seed = 1; seed <= 24 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Style style(seed * 7919);
    const Config config{.cq = {.format = style.format},
                        .cq_bind_flags = style.selective ? FI_SELECTIVE_COMPLETION : 0,
                        .enable = false};
    run_nodes(kSenders + 1, config, [&](Node& node) {
      Counter& counter = node.bind_counter(FI_RECV);
      node.connect();
      if (node.first()) return receive_bursts(node, style, counter);
      node.rank.barrier();
      send_burst(node);
    });
  }
}

// Within a host these go now by a single copy and now through shared memory, whichever is quicker.
TEST(Burst, OfLongMessagesAndAccessesArrivesWhole) {
  constexpr size_t kWindow = 3;
  for (const size_t size : {25'000, 65'536, 300'001, 1 << 20}) {
    run_pair({}, [size](Node& node) {
      Region region(node.domain, size);
      const Remote remote = node.exchange(region);
      const std::array messages{pattern(1, size), pattern(2, size), pattern(3, size)};
      std::array<Bytes, kWindow> received;
      for (size_t round = 0; round < 12; ++round) {
        for (size_t i = 0; i < kWindow; ++i)
          node.post_send(node.other, messages.at((round + i) % kWindow));
        if (round % 2 == 0) node.rank.barrier();  // so that they are unexpected
        for (Bytes& each : received) node.post_receive(each = Bytes(size));
        node.cq.drain(2 * kWindow);
        for (size_t i = 0; i < kWindow; ++i)
          ASSERT_TRUE(received.at(i) == messages.at((round + i) % kWindow));

        const Bytes& written = messages.at(round % kWindow);
        Bytes back(size);
        FI_POST(fi_write(node, written.data(), size, nullptr, node.other, remote.addr, remote.key,
                         &region));
        node.cq.wait(&region);
        FI_POST(
            fi_read(node, back.data(), size, nullptr, node.other, remote.addr, remote.key, &back));
        node.cq.wait(&back);
        ASSERT_TRUE(back == written);
      }
      node.rank.barrier();
    });
  }
}

TEST(Burst, OfLongMessagesThatNobodyReceivesYetLeavesRoomForAShortOne) {
  if (!target().composite() && target().provider != kShmOnly)
    GTEST_SKIP() << "these are long only in shared memory";
  constexpr size_t kLong = 1500;
  constexpr uint64_t kShortTag = 1;
  run_pair({}, [](Node& node) {
    const Bytes message = pattern(1, 30'000);
    Bytes room(message.size());
    const auto pass = [&] {
      node.first() ? node.post_send(node.other, message) : node.post_receive(room);
    };
    // From these a provider may learn to send such messages eagerly.
    for (int i = 0; i < 200; ++i) {
      pass();
      node.cq.drain(1);
    }
    node.rank.barrier();
    if (node.first()) {
      for (size_t i = 0; i < kLong; ++i) pass();
      node.send(node.other, pattern(2, 16'000), kShortTag);
    } else {
      EXPECT_TRUE(holds_pattern(node.receive(16'000, kShortTag), 2));
      EXPECT_LE(node.stats().unexpected_bytes, size_t{16} << 20);
      for (size_t i = 0; i < kLong; ++i) pass();
    }
    node.cq.drain(kLong);
  });
}

}  // namespace
}  // namespace fabtest
