// More senders, messages and bytes than a receiver wants.
#include <sys/resource.h>

#include <list>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

// The bounds that docs/reference/failures.md states.
constexpr size_t kDefaultDataLimit = 64 * kMiB;
constexpr size_t kHeaderLimit = 131072 + 4096;  // and one sender's unspent credit
constexpr size_t kBookkeeping = 48 * kMiB;

struct Flood {
  size_t size;
  size_t offered;
  bool inject;
  bool must_stall;
  size_t data_limit = kDefaultDataLimit;
};

// Message n is a window on one pattern, so that neither side needs memory for each message.
class FloodBytes {
 public:
  explicit FloodBytes(size_t size) : bytes_(pattern(1, size + kWindows)) {}
  const uint8_t* of(size_t number) const { return bytes_.data() + number % kWindows; }

 private:
  static constexpr size_t kWindows = 65521;
  Bytes bytes_;
};

void expect_bounded_growth(size_t before, const Flood& flood) {
  expect_resident_below(before + flood.data_limit + kBookkeeping);
}

void pour(Node& node, const Flood& flood) {
  const FloodBytes bytes(flood.size);
  const size_t before = resident_bytes();
  size_t accepted = 0;
  for (auto last = Clock::now(); accepted < flood.offered && Clock::now() - last < 250ms;) {
    const ssize_t result =
        flood.inject ? fi_tinject(node.ep, bytes.of(accepted), flood.size, node.other, accepted)
                     : fi_tsend(node.ep, bytes.of(accepted), flood.size, nullptr, node.other,
                                accepted, nullptr);
    if (result == -FI_EAGAIN) {
      progress();
      sched_yield();
    } else {
      FI_CHECK(result);
      ++accepted;
      last = Clock::now();
    }
  }
  EXPECT_TRUE(!flood.must_stall || accepted < flood.offered) << "never saw -FI_EAGAIN";
  expect_bounded_growth(before, flood);
  node.rank.publish_value("accepted", accepted);
  if (!flood.inject) node.cq.drain(accepted);
  node.rank.await("drained");
  node.send(node.other, {}, accepted);
}

void soak_up(Node& node, const Flood& flood) {
  const FloodBytes bytes(flood.size);
  Bytes in(flood.size);
  const size_t before = resident_bytes();
  const auto accepted = node.rank.await_value<size_t>("accepted");
  expect_bounded_growth(before, flood);
  EXPECT_LE(node.stats().unexpected_bytes, flood.data_limit);
  EXPECT_LE(node.stats().unexpected_messages, kHeaderLimit);

  for (size_t number = 0; number < accepted; ++number) {
    FI_POST(fi_trecv(node.ep, in.data(), in.size(), nullptr, FI_ADDR_UNSPEC, 0, ~0ULL, &in));
    const Completion arrival = node.cq.wait(&in);
    ASSERT_EQ(arrival.tag, number);
    ASSERT_EQ(arrival.len, flood.size);
    ASSERT_EQ(memcmp(in.data(), bytes.of(number), flood.size), 0) << "message " << number;
  }
  node.rank.publish("drained");
  node.receive(0, accepted);
  EXPECT_EQ(node.stats().unexpected_messages, 0U);
}

void run_flood(const Flood& flood) {
  run_pair(
      {}, [&](Node& node) { pour(node, flood); }, [&](Node& node) { soak_up(node, flood); });
}

TEST(Flood, OfSmallMessagesStallsTheSenderAndLosesNone) {
  run_flood({.size = 8, .offered = 6'000'000, .inject = true, .must_stall = true});
}

TEST(Flood, OfInjectedDataStallsTheSenderAndLosesNone) {
  run_flood({.size = 4 * kKiB, .offered = 6'000'000, .inject = true, .must_stall = true});
}

TEST(Flood, OfLargeMessagesSendsOnlyHeaders) {
  run_flood({.size = kMiB, .offered = kSanitized ? 200 : 600});
}

TEST(Flood, StaysWithinLimitsThatTheUserSet) {
  const Setting receiver("FI_NET_UNEXPECTED_LIMIT", "2MiB");
  const Setting sender("FI_NET_SEND_LIMIT", "2MiB");
  run_flood({.size = 4 * kKiB,
             .offered = 2000,
             .inject = true,
             .must_stall = true,
             .data_limit = 2 * kMiB});
}

TEST(Flood, PastTheDataLimitDoesNotBlockALaterMessage) {
  constexpr size_t kUnwanted = 3000;
  const Setting limit("FI_NET_UNEXPECTED_LIMIT", "1MiB");
  const Bytes unwanted = pattern(1, 4 * kKiB);
  const auto sender = [&](Node& node) {
    for (size_t i = 0; i < kUnwanted; ++i) node.post_send(node.other, unwanted, 1);
    node.send(node.other, pattern(2, 100 * kKiB), 2);
    node.cq.drain(kUnwanted);
  };
  const auto receiver = [&](Node& node) {
    EXPECT_TRUE(holds_pattern(node.receive(100 * kKiB, 2), 2));
    EXPECT_EQ(node.stats().unexpected_messages, kUnwanted);
    EXPECT_LE(node.stats().unexpected_bytes, kMiB);
    for (size_t i = 0; i < kUnwanted; ++i) ASSERT_EQ(node.receive(unwanted.size(), 1), unwanted);
  };
  run_pair({}, sender, receiver);
}

TEST(Crowd, Of600EndpointsAllReachOne) {
  constexpr size_t kProcesses = 6;
  constexpr size_t kEach = kSanitized ? 10 : 100;
  constexpr std::array<size_t, 2> kSizes{8, 20000};
  const auto receiver = [&](Rank& rank) {
    const rlimit usual{1024, 1024};
    setrlimit(RLIMIT_NOFILE, &usual);
    Endpoint endpoint;
    rank.publish("receiver", endpoint.name());
    for (const size_t size : kSizes) {
      for (size_t id = 0; id < kProcesses * kEach; ++id) {
        ASSERT_TRUE(same_bytes(endpoint.receive(size, id), pattern(id, size)));
      }
    }
    rank.barrier();
    EXPECT_EQ(endpoint.stats().unexpected_messages, 0U);
  };
  const auto senders = [&](Rank& rank) {
    allow_many_descriptors();
    Endpoint first;
    const fi_addr_t to = first.av.insert(rank.await("receiver"));
    std::list<Bytes> messages;
    std::list<Endpoint> endpoints;
    for (size_t i = 0; i < kEach; ++i) {
      Endpoint& endpoint = endpoints.emplace_back(first, Config{});
      const size_t id = rank.id() * kEach + i;
      for (const size_t size : kSizes) {
        endpoint.post_send(to, messages.emplace_back(pattern(id, size)), id);
      }
    }
    first.cq.drain(messages.size());
    rank.barrier();
  };
  run_ranks(kProcesses + 1,
            [&](Rank& rank) { rank.id() == kProcesses ? receiver(rank) : senders(rank); });
}

}  // namespace
}  // namespace fabtest
