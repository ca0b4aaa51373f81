// The receiver's limits hold however many senders there are, and however briefly each lives.
#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

constexpr size_t kDataLimit = 2 * kMiB;
constexpr size_t kUnspentCredit = kMiB;  // in all, and not for each sender
constexpr std::array<size_t, 4> kLeftSizes{1000, 12 * kKiB, 16 * kKiB, 200 * kKiB};

// Rank 0 has the senders. Rank 1 takes nothing until they say "sent".
void run_senders(const NodeBody& senders, const NodeBody& receiver) {
  const Setting limit("FI_NET_UNEXPECTED_LIMIT", std::to_string(kDataLimit).c_str());
  const auto body = [&](Node& node) { (node.first() ? senders : receiver)(node); };
  run_ranks(2, as_node([](Rank&) { allow_many_descriptors(); }, body));
}

TEST(ManySenders, ThatComeAndGoStayWithinTheDataLimit) {
  constexpr size_t kWaves = kSanitized ? 4 : 10;
  const auto clients = [](Node& node) {
    for (uint64_t wave = 0, tag = 0; wave < kWaves; ++wave) {
      std::list<Bytes> messages;
      std::list<Endpoint> endpoints;
      for (int client = 0; client < 30; ++client) {
        Endpoint& endpoint = endpoints.emplace_back(node, Config{});
        endpoint.send(node.other, {}, UINT64_MAX);
        for (const size_t size : kLeftSizes) {
          post_acknowledged_send(endpoint, node.other, messages.emplace_back(size), tag++);
        }
      }
      progress_for(20ms);
    }
    node.rank.publish("sent");
  };
  run_senders(clients, [](Node& node) {
    const size_t before = resident_bytes();
    node.rank.await("sent");
    EXPECT_LE(node.stats().unexpected_bytes, kDataLimit + kUnspentCredit);
    expect_resident_below(before + kDataLimit + 16 * kMiB);
  });
}

TEST(ManySenders, ThatComeAndGoStayWithinTheLimitOnMessages) {
  constexpr size_t kMessageLimit = 131072;  // senders with small backlogs may bring twice that
  const auto clients = [](Node& node) {
    for (size_t i = 0; i < kMessageLimit; ++i) FI_POST(fi_tinject(node, nullptr, 0, node.other, 0));
    node.rank.await("full");
    for (int wave = 0; wave < 4; ++wave) {
      std::list<Endpoint> endpoints;
      for (int client = 0; client < 30; ++client) {
        Endpoint& endpoint = endpoints.emplace_back(node, Config{});
        for (int i = 0; i < 2000; ++i) post_acknowledged_send(endpoint, node.other, {});
      }
      progress_for(100ms);
    }
    node.rank.publish("sent");
  };
  run_senders(clients, [](Node& node) {
    wait_until("the queue to fill",
               [&] { return node.stats().unexpected_messages >= kMessageLimit * 9 / 10; });
    node.rank.publish("full");
    node.rank.await("sent");
    EXPECT_LE(node.stats().unexpected_messages, 2 * kMessageLimit);
  });
}

TEST(ManySenders, InAGatherStayWithinTheDataLimitAndAllArrive) {
  const size_t count = env_number("NETSHM_TEST_SENDERS", kSanitized ? 96 : 256);
  std::vector<Bytes> messages;
  messages.reserve(kLeftSizes.size());
  for (const size_t size : kLeftSizes) messages.push_back(pattern(size, size));
  const auto senders = [&](Node& node) {
    std::list<Endpoint> endpoints;
    for (size_t id = 0; id < count; ++id) {
      Endpoint& endpoint = endpoints.emplace_back(node, Config{});
      for (const Bytes& message : messages) endpoint.post_send(node.other, message, id);
    }
    node.cq.drain(count * messages.size());
  };
  run_senders(senders, [&](Node& node) {
    const auto all_announced = [&] {
      return node.stats().unexpected_messages == count * messages.size();
    };
    wait_until("every message to be announced", all_announced, kPatience + count * 10ms);
    EXPECT_LE(node.stats().unexpected_bytes, kDataLimit + kUnspentCredit);
    for (size_t id = count; id-- > 0;) {
      for (const Bytes& message : messages) {
        ASSERT_TRUE(same_bytes(node.receive(message.size(), id), message));
      }
    }
  });
}

}  // namespace
}  // namespace fabtest
