// Single copies between devices on one host, and the life of their mappings.
#include "fabtests/hmem/buffer.hpp"

namespace fabtest {
namespace {

// Collective: passes a new allocation. Returns whether the receiver had it in a single copy.
bool passes_in_one_copy(Node& node, uint64_t seed) {
  const uint64_t before = node.stats().shm.direct_bytes;
  Buffer buffer(node.domain, kDevice,
                node.first() ? pattern(seed, kManyChunks) : Bytes(kManyChunks));
  pass(node, buffer);
  EXPECT_TRUE(holds_pattern(buffer.contents(), seed));
  return node.rank.gather(node.stats().shm.direct_bytes - before)[1] == kManyChunks;
}

void await_no_mapping() {
  idle_until("the mappings to end", [] { return usleep(1000), stand_in().open_handles() == 0; });
}

// Collective: the first rank reads the other's buffer, and the driver holds that copy up.
void start_held_read(Node& node, Buffer& buffer) {
  stand_in().hold_copies(true);
  const Remote remote = exchange(node, buffer);
  if (node.first()) {
    buffer.read(node, remote);
    wait_until("the copy", [] { return stand_in().calls("cuMemcpyDtoDAsync_v2") > 0; });
  }
  node.rank.barrier();
}

TEST(Ipc, AFreedAddressThatComesBackIsAnotherAllocation) {
  run_pair(device_config(), [](Node& node) {
    for (uint64_t seed = 0; seed < 4; ++seed) EXPECT_TRUE(passes_in_one_copy(node, seed));
  });
}

TEST(Ipc, EitherSideCanForbidIt) {
  for (const int forbidding : {0, 1}) {
    run_pair(device_config({.enable = false}), [forbidding](Node& node) {
      const int mode = node.rank.id() == forbidding ? FI_HMEM_P2P_DISABLED : FI_HMEM_P2P_PREFERRED;
      FI_CHECK(fi_setopt(node.ep.fid(), FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode, sizeof mode));
      node.connect();
      EXPECT_FALSE(passes_in_one_copy(node, 1));
    });
  }
  run_ranks(2, [](Rank& rank) {
    setenv("FI_HMEM_DISABLE_P2P", "1", 1);
    Node node(rank, device_config());
    EXPECT_FALSE(passes_in_one_copy(node, 1));
  });
}

TEST(Ipc, WhatTheDriverRefusesIsStaged) {
  run_pair(device_config(), [](Node& node) {
    for (const char* symbol : {"cuIpcGetMemHandle", "cuMemGetAddressRange_v2",
                               "cuIpcOpenMemHandle_v2", "cuMemcpyDtoDAsync_v2", "cuStreamQuery"}) {
      stand_in().fail(symbol, 0, SIZE_MAX);
      EXPECT_FALSE(passes_in_one_copy(node, 1)) << symbol;
      stand_in().fail(symbol, 0, 0);
      EXPECT_TRUE(passes_in_one_copy(node, 2)) << symbol;
    }
  });
}

TEST(Ipc, ARefusalIsTriedAgainThoughItsBufferStaysBusy) {
  run_pair(device_config(), [](Node& node) {
    stand_in().fail("cuIpcOpenMemHandle_v2", 0, 1);
    Buffer buffer(node.domain, kDevice, 100'000);
    wait_until("a single copy", [&] {
      pass(node, buffer);
      return node.rank.gather(node.stats().shm.direct_bytes)[1] > 0;
    });
  });
}

TEST(Ipc, TrafficGoesOnWhileTheEndOfAMappingWaitsForAKernel) {
  run_pair(device_config(), [](Node& node) {
    const StandIn& driver = stand_in();
    Buffer buffer(node.domain, kDevice, 100'000);
    driver.run_kernel(true);
    pass(node, buffer);
    node.rank.barrier();
    doze_for(600ms);  // longer than an idle mapping lives
    pass_marker(node);
    EXPECT_EQ(driver.open_handles(), node.first() ? 0U : 1U);
    driver.run_kernel(false);
    await_no_mapping();
  });
}

TEST(Ipc, AMappingIsUsedAgainAndIsGoneWhenItsRegionHasClosed) {
  run_pair(device_config(), [](Node& node) {
    const StandIn& driver = stand_in();
    Buffer buffer(node.domain, kDevice, 100'000);
    constexpr size_t kMessages = 20;
    for (size_t i = 0; i < kMessages; ++i) pass(node, buffer);
    // More than one only if this test has stalled for as long as an idle mapping lives.
    EXPECT_LT(driver.calls("cuIpcOpenMemHandle_v2"), kMessages / 2);
    if (node.first()) buffer.region.close();
    node.rank.barrier(Meanwhile::kIdle);
    EXPECT_EQ(driver.open_handles(), 0U);
  });
}

TEST(Ipc, AMappingOfUnregisteredMemoryIsNeverUsedAgainAndEndsByItself) {
  run_pair({.caps = kDefaultCaps | FI_HMEM}, [](Node& node) {
    stand_in();  // or else it is skipped
    for (uint64_t seed = 0; seed < 3; ++seed) {
      Buffer buffer(node.domain, kDevice, pattern(seed + node.rank.id(), 100'000));
      buffer.region.close();
      FI_POST(node.first() ? fi_send(node, buffer.data(), 100'000, nullptr, node.other, nullptr)
                           : fi_recv(node, buffer.data(), 100'000, nullptr, node.other, nullptr));
      node.cq.drain(1);
      EXPECT_TRUE(holds_pattern(buffer.contents(), seed));
    }
    EXPECT_EQ(node.stats().shm.direct_bytes, node.first() ? 0U : 300'000U);
    await_no_mapping();
  });
}

TEST(Ipc, OtherTrafficPassesASlowCopy) {
  run_pair(device_config(), [](Node& node) {
    stand_in().hold_copies(true);
    Buffer large(node.domain, kDevice, pattern(node.rank.id(), kManyChunks));
    Buffer small(node.domain, kDevice, pattern(node.rank.id(), 100));
    node.first() ? large.send(node) : large.receive(node);
    pass(node, small);
    EXPECT_TRUE(holds_pattern(small.contents(), 0));
    EXPECT_TRUE(node.cq.stays_empty());
    node.rank.barrier();
    stand_in().hold_copies(false);
    node.cq.wait(&large);
    EXPECT_TRUE(holds_pattern(large.contents(), 0));
  });
}

TEST(Ipc, AReadFailsIfItsRegionClosesDuringTheCopy) {
  run_pair(device_config(), [](Node& node) {
    Buffer buffer(node.domain, kDevice, kManyChunks);
    start_held_read(node, buffer);
    if (!node.first()) buffer.region.close();
    node.rank.barrier();
    stand_in().hold_copies(false);
    if (!node.first()) return;
    EXPECT_EQ(node.cq.outcome(&buffer).err, FI_EACCES);
    await_no_mapping();
  });
}

TEST(Ipc, AReadKeepsNothingFromAnEndpointThatClosesDuringTheCopy) {
  run_pair(device_config(), [](Node& node) {
    Buffer buffer(node.domain, kDevice, Bytes(kManyChunks, 7));
    start_held_read(node, buffer);
    if (!node.first()) node.ep.close();
    node.rank.barrier();
    EXPECT_TRUE(node.cq.stays_empty());  // and meanwhile it hears of the close
    stand_in().hold_copies(false);
    if (node.first()) {
      EXPECT_NE(node.cq.outcome(&buffer).err, 0);
      EXPECT_TRUE(buffer.contents() == Bytes(kManyChunks));
    }
    node.rank.barrier();
  });
}

}  // namespace
}  // namespace fabtest
