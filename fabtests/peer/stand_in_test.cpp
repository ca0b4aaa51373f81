// What fi_shm(7) promises to applications, which ours must keep where it stands in.
#include <unistd.h>

#include "fabtests/support/fabtest.hpp"

namespace fabtest {
namespace {

std::string string_at(const void* address) { return static_cast<const char*>(address); }

Bytes as_address(const std::string& name) { return {name.c_str(), name.c_str() + name.size() + 1}; }

TEST(StandIn, NodeAndServiceMakeTheAddressStrings) {
  run_alone([] {
    const auto expect = [](const char* node, const char* service, const std::string& name) {
      EXPECT_EQ(string_at(find_entry({.node = node, .service = service})->src_addr), name);
      fi_info* found = nullptr;
      FI_CHECK(fi_getinfo(kApiVersion, node, service, 0, make_hints({}).get(), &found));
      const Info entry(found);
      EXPECT_EQ(entry->addr_format, FI_ADDR_STR);
      EXPECT_EQ(string_at(entry->dest_addr), name);
      const std::string own = string_at(entry->src_addr);
      ASSERT_TRUE(own.starts_with("fi_shm://")) << own;
      EXPECT_EQ(std::stoi(own.substr(9)), getpid());
    };
    expect("here", "7", "fi_ns://here:7");
    expect(nullptr, "7", "fi_ns://7");
    expect("here", nullptr, "fi_shm://here");
    expect("mine://as:is", nullptr, "mine://as:is");
  });
}

TEST(StandIn, OnlyANodeWithoutAServiceIsMadeUnique) {
  run_alone([] {
    EXPECT_EQ(Endpoint({.node = "here", .service = "7"}).name(), as_address("fi_ns://here:7"));
    const Endpoint first({.node = "here"});
    const Endpoint second({.node = "here"});
    EXPECT_TRUE(string_at(first.name().data()).starts_with("fi_shm://here"));
    EXPECT_NE(first.name(), second.name());
  });
}

TEST(StandIn, ASetNameIsUsedAsItIs) {
  run_alone([] {
    for (const char* chosen : {"a bare string", "fi_shm://no-suffix", "fi_ns://here:7"}) {
      Bytes name = as_address(chosen);
      Endpoint endpoint({.enable = false});
      FI_CHECK(fi_setname(endpoint.ep.fid(), name.data(), name.size()));
      endpoint.enable();
      EXPECT_EQ(endpoint.name(), name);
      endpoint.send(endpoint.av.insert(name), pattern(1, 8));
      EXPECT_TRUE(holds_pattern(endpoint.receive(8), 1));
    }
  });
}

TEST(StandIn, DisableCmaStopsCopiesBetweenProcesses) {
  constexpr size_t kSize = 8 << 20;
  for (const bool disabled : {false, true}) {
    run_ranks(2, [&](Rank& rank) {
      setenv("FI_SHM_DISABLE_CMA", disabled ? "1" : "0", 1);
      Node node(rank);
      if (node.first()) {
        node.send(node.other, pattern(2, kSize));
      } else {
        EXPECT_TRUE(holds_pattern(node.receive(kSize), 2));
        const uint64_t direct = node.stats().shm.direct_bytes;
        if (disabled) {
          EXPECT_EQ(direct, 0U);
        } else if (direct == 0) {
          throw Skip("the kernel forbids copies between these processes anyway");
        }
      }
      rank.barrier();
    });
  }
}

TEST(StandIn, TxSizeAndRxSizeBoundTheQueues) {
  run_alone([] {
    setenv("FI_SHM_TX_SIZE", "4", 1);
    setenv("FI_SHM_RX_SIZE", "6", 1);
    Bytes bytes(1 << 20);  // so large that a send waits for its receive
    Endpoint endpoint;
    EXPECT_EQ(endpoint.info().tx_attr->size, 4U);
    EXPECT_EQ(endpoint.info().rx_attr->size, 6U);
    const fi_addr_t self = endpoint.av.insert(endpoint.name());
    for (int i = 0; i <= 4; ++i) {
      EXPECT_EQ(fi_tsend(endpoint, bytes.data(), bytes.size(), nullptr, self, 1, nullptr),
                i < 4 ? 0 : -FI_EAGAIN);
    }
    for (int i = 0; i <= 6; ++i) {
      EXPECT_EQ(fi_trecv(endpoint, bytes.data(), 8, nullptr, FI_ADDR_UNSPEC, 2, 0, nullptr),
                i < 6 ? 0 : -FI_EAGAIN);
    }
  });
}

}  // namespace
}  // namespace fabtest
