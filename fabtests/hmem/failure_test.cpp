// A copy that fails is an error completion, and the endpoint goes on.
#include "fabtests/hmem/buffer.hpp"

namespace fabtest {
namespace {

Config staging_config() {
  setenv("FI_HMEM_DISABLE_P2P", "1", 1);
  return device_config();
}

// The calls that a staged copy cannot do without.
std::array<const char*, 5> needed_calls(bool from_device) {
  return {from_device ? "cuMemcpyDtoHAsync_v2" : "cuMemcpyHtoDAsync_v2", "cuStreamSynchronize",
          "cuCtxPushCurrent_v2", "cuCtxGetId", "cuPointerGetAttributes"};
}

void expect_failed_copy(const Completion& done) {
  EXPECT_EQ(done.err, FI_EFAULT);
  EXPECT_NE(done.text.find("device memory"), std::string::npos) << done.text;
}

// Runs `body` for each size while each call fails on the rank `failing`, and a message after that.
// A long copy fails in its middle.
void for_each_failure(int failing, bool from_device,
                      const std::function<void(Node&, Buffer&)>& body) {
  run_ranks(2, [&](Rank& rank) {
    const StandIn& driver = stand_in();
    Node node(rank, staging_config());
    for (const char* symbol : needed_calls(from_device)) {
      for (const size_t size : kDeviceSizes) {
        SCOPED_TRACE(testing::Message() << symbol << ", " << size << " bytes");
        Buffer buffer(node.domain, kDevice, pattern(rank.id(), size));
        if (rank.id() == failing) driver.fail(symbol, size == kManyChunks ? 3 : 0, SIZE_MAX);
        body(node, buffer);
        rank.barrier();
        driver.fail(symbol, 0, 0);
        pass(node, buffer);
        EXPECT_TRUE(node.first() || buffer.contents() != pattern(1, size));
        EXPECT_TRUE(node.cq.stays_empty(0ms));
        rank.barrier();
      }
    }
  });
}

TEST(FailedQuery, RefusesDeviceMemoryAndLetsHostMemoryPass) {
  run_pair({.caps = kDefaultCaps | FI_HMEM}, [](Node& node) {
    Buffer buffer(node.domain, kDevice, 8);
    stand_in().fail("cuPointerGetAttributes", 0, SIZE_MAX);
    EXPECT_EQ(fi_tsend(node, buffer.data(), 8, nullptr, node.other, 0, nullptr), -FI_EFAULT);
    for (const fi_hmem_iface iface : {FI_HMEM_SYSTEM, FI_HMEM_CUDA}) {
      Fid<fid_mr> region;
      EXPECT_EQ(register_memory(node.domain, buffer.part(), iface, region), -FI_EFAULT);
    }
    if (node.first()) return node.send(node.other, pattern(1, 8));
    EXPECT_TRUE(holds_pattern(node.receive(8), 1));
  });
}

TEST(FailedCopy, FailsItsSend) {
  for_each_failure(0, true, [](Node& node, Buffer& buffer) {
    if (node.first()) {
      buffer.send(node);
      expect_failed_copy(node.cq.outcome(&buffer));
      return pass_marker(node);
    }
    // Its receive fails too, or else never hears of it.
    buffer.receive(node);
    pass_marker(node);
    FI_CHECK(fi_cancel(node.ep.fid(), &buffer));
    const int error = node.cq.outcome(&buffer).err;
    EXPECT_TRUE(error == FI_EFAULT || error == FI_ECANCELED) << error;
  });
}

TEST(FailedCopy, FailsItsReceive) {
  for (const bool expected : {true, false}) {
    for_each_failure(1, false, [expected](Node& node, Buffer& buffer) {
      if (!node.first() && expected) buffer.receive(node);
      node.rank.barrier();
      if (node.first()) buffer.send(node);
      pass_marker(node);
      if (!node.first() && !expected) buffer.receive(node);
      const Completion done = node.cq.outcome(&buffer);
      if (!node.first()) expect_failed_copy(done);
    });
  }
}

TEST(FailedCopy, OnEitherSideFailsAReadOrAWrite) {
  for (const int failing : {0, 1}) {
    for (const bool writes : {true, false}) {
      for_each_failure(failing, writes == (failing == 0), [writes](Node& node, Buffer& buffer) {
        const Remote remote = exchange(node, buffer);
        if (!node.first()) return;
        writes ? buffer.write(node, remote) : buffer.read(node, remote);
        expect_failed_copy(node.cq.outcome(&buffer));
      });
    }
  }
}

TEST(FailedCopy, OnEitherSideFailsAnAtomic) {
  run_pair(device_config(), [](Node& node) {
    Buffer buffer(node.domain, kDevice, 8);
    const Remote remote = exchange(node, buffer);
    for (const int failing : {0, 1}) {
      if (node.rank.id() == failing) stand_in().fail("cuMemcpyDtoHAsync_v2", 0, SIZE_MAX);
      node.rank.barrier();
      if (node.first()) {
        void* word = buffer.data();
        void* desc = buffer.desc();
        FI_POST(fi_atomic(node, word, 1, desc, node.other, remote.addr, remote.key, FI_UINT64,
                          FI_SUM, nullptr));
        expect_failed_copy(node.cq.next());
        FI_POST(fi_compare_atomic(node, word, 1, desc, word, desc, word, desc, node.other,
                                  remote.addr, remote.key, FI_UINT64, FI_CSWAP, nullptr));
        expect_failed_copy(node.cq.next());
      }
      node.rank.barrier();
      stand_in().fail("cuMemcpyDtoHAsync_v2", 0, 0);
    }
  });
}

TEST(Staging, PinsAFewChunksAndWorksWithoutPinning) {
  for (const bool refused : {false, true}) {
    run_ranks(2, [refused](Rank& rank) {
      stand_in().fail("cuMemHostRegister_v2", 0, refused ? SIZE_MAX : 0);
      Node node(rank, staging_config());
      Buffer buffer(node.domain, kDevice, pattern(rank.id(), 8 << 20));
      pass(node, buffer);
      EXPECT_TRUE(holds_pattern(buffer.contents(), 0));
      EXPECT_EQ(stand_in().pinned_bytes(), refused ? 0U : 512U << 10);
      rank.barrier();
    });
  }
}

}  // namespace
}  // namespace fabtest
