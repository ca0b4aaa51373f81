// The inject size is negotiated: between providers, per endpoint, and between processes.
#include "fabtests/api/common.hpp"

namespace fabtest {
namespace {

constexpr std::array<int, 4> kInjectOptions = {FI_OPT_INJECT_MSG_SIZE, FI_OPT_INJECT_TAGGED_SIZE,
                                               FI_OPT_INJECT_RMA_SIZE, FI_OPT_INJECT_ATOMIC_SIZE};

void set_inject_settings(const char* net, const char* shm) {
  if (net != nullptr) setenv("FI_NET_INJECT_SIZE", net, 1);
  if (shm != nullptr) setenv("FI_SHM_INJECT_SIZE", shm, 1);
}

// 0 if the entry is left out.
size_t offered_inject_size(const char* provider, size_t asked) {
  const Info hints = make_hints({.provider = provider});
  hints->tx_attr->inject_size = asked;
  fi_info* entries = nullptr;
  fi_getinfo(kApiVersion, nullptr, nullptr, 0, hints.get(), &entries);
  return entries != nullptr ? Info(entries)->tx_attr->inject_size : 0;
}

TEST(InjectSize, IsNegotiatedBetweenTheProviders) {
  SKIP_UNLESS(target().composite());
  struct Row {
    const char* net_setting;
    const char* shm_setting;
    size_t asked;
    std::array<size_t, 3> net_shm_composite;
  };
  const Row rows[] = {
      {nullptr, nullptr, 0, {8192, 4096, 4096}},
      {nullptr, "256", 0, {8192, 256, 256}},
      {nullptr, "16384", 0, {8192, 16384, 8192}},
      {"512", nullptr, 0, {512, 4096, 512}},
      {nullptr, nullptr, 6000, {8192, 6000, 6000}},  // the peer raises its size
      {nullptr, "4096", 6000, {8192, 0, 0}},         // unless that is fixed
      {"4096", nullptr, 6000, {0, 6000, 0}},
      {nullptr, nullptr, 65536, {65536, 65536, 65536}},
      {nullptr, nullptr, 65537, {0, 0, 0}},
  };
  for (const Row& row : rows) {
    run_alone([&] {
      set_inject_settings(row.net_setting, row.shm_setting);
      const std::array offered = {offered_inject_size(kNetOnly, row.asked),
                                  offered_inject_size(kShmOnly, row.asked),
                                  offered_inject_size(kComposite, row.asked)};
      EXPECT_EQ(offered, row.net_shm_composite) << "row " << &row - rows;
    });
  }
}

// Rank 0 injects `size` bytes by every call, and is refused one more.
void expect_inject_limit(Node& node, size_t size) {
  Region region(node.domain, 2 * size);
  const Remote remote = node.exchange(region);
  Bytes bytes = pattern(1, size + 1);
  if (!node.first()) {
    Bytes untagged(size);
    FI_CHECK(receive_untagged(node, {.bytes = untagged, .context = &untagged}));
    EXPECT_EQ(node.cq.wait(&untagged).len, size);
    EXPECT_TRUE(same_bytes(node.receive(size + 1), pattern(1, size)));
    wait_until("the write and the atomic", [&] {
      return holds_pattern(std::span(region.bytes).first(size), 1) &&
             holds_pattern(std::span(region.bytes).last(size), 1);
    });
    return;
  }
  for (const size_t length : {size + 1, size}) {
    const ssize_t result = length == size ? 0 : -FI_EMSGSIZE;
    const void* data = bytes.data();
    EXPECT_EQ(FI_RETRY(fi_inject(node, data, length, node.other)), result);
    EXPECT_EQ(FI_RETRY(fi_tinject(node, data, length, node.other, 0)), result);
    EXPECT_EQ(FI_RETRY(fi_inject_write(node, data, length, node.other, remote.addr, remote.key)),
              result);
    EXPECT_EQ(FI_RETRY(fi_inject_atomic(node, data, length, node.other, remote.addr + size,
                                        remote.key, FI_UINT8, FI_SUM)),
              result);
  }
  for (const auto operation : {send_untagged, send_tagged, write_remote}) {
    EXPECT_EQ(
        operation(node, {.bytes = bytes, .peer = node.other, .remote = remote, .flags = FI_INJECT}),
        -FI_EMSGSIZE);
  }
}

TEST(InjectSize, OneByteMoreIsRefused) {
  run_pair({}, [](Node& node) {
    for (const int option : kInjectOptions) {
      EXPECT_EQ(get_option<size_t>(node.ep.fid(), option), node.inject_size());
    }
    expect_inject_limit(node, node.inject_size());
  });
}

TEST(InjectSize, AnEndpointMayLowerItBeforeEnabling) {
  run_pair({.enable = false}, [](Node& node) {
    for (const int option : kInjectOptions) {
      EXPECT_EQ(set_option(node.ep.fid(), option, node.inject_size() + 1), -FI_EINVAL);
      EXPECT_EQ(set_option(node.ep.fid(), option, size_t{100}), 0);
      EXPECT_EQ(get_option<size_t>(node.ep.fid(), option), 100U);
    }
    node.connect();
    EXPECT_EQ(set_option(node.ep.fid(), FI_OPT_INJECT_MSG_SIZE, size_t{50}), -FI_EOPBADSTATE);
    expect_inject_limit(node, 100);
  });
}

TEST(InjectSize, ForbiddingSharedMemoryRaisesItToNets) {
  SKIP_UNLESS(target().composite());
  run_pair({.shared_memory = false}, [](Node& node) {
    EXPECT_EQ(node.inject_size(), 4096U);
    for (const int option : kInjectOptions)
      EXPECT_EQ(get_option<size_t>(node.ep.fid(), option), 8192U);
    expect_inject_limit(node, 8192);
  });
}

TEST(InjectSize, AReceiverThatChoseLessTakesTheLargest) {
  run_ranks(2, [](Rank& rank) {
    const char* size = rank.id() == 0 ? "65536" : "64";
    set_inject_settings(size, size);
    Node node(rank);
    expect_inject_limit(node, 65536);
    rank.barrier();
  });
}

}  // namespace
}  // namespace fabtest
