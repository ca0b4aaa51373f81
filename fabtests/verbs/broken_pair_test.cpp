// Queue pairs that fail. The test stands between the provider and libibverbs to learn of them.
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <array>
#include <atomic>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

std::array<std::atomic<ibv_qp*>, IBV_QPT_UD + 1> newest_pairs;  // by type

// All its work requests fail, the pending ones and the later ones.
void break_newest_pair(ibv_qp_type type) {
  ibv_qp_attr attr{.qp_state = IBV_QPS_ERR};
  ASSERT_EQ(ibv_modify_qp(newest_pairs.at(type), &attr, IBV_QP_STATE), 0);
}

void swap_messages(Node& node, size_t size, uint64_t tag) {
  const Bytes out = pattern(tag, size);
  node.post_send(node.other, out, tag);
  EXPECT_TRUE(holds_pattern(node.receive(size, tag), tag));
  node.cq.wait(&out);
  node.rank.barrier();
}

TEST(BrokenPair, OfDatagramsIsResetAndLosesNothing) {
  run_pair({}, [](Node& node) {
    greet(node);
    for (uint64_t round = 1; round <= 3; ++round) {
      if (node.first()) break_newest_pair(IBV_QPT_UD);
      swap_messages(node, 20 * kKiB, round);
    }
  });
}

TEST(BrokenPair, OfReadsGivesWayToDatagramsAndIsReplaced) {
  run_pair({}, [](Node& node) {
    static constexpr size_t kSize = 100 * kKiB;
    const auto pass = [&](uint64_t tag) {
      const uint64_t before = node.stats().net.direct_bytes;
      if (node.first()) {
        EXPECT_TRUE(holds_pattern(node.receive(kSize, tag), tag));
      } else {
        node.send(node.other, pattern(tag, kSize), tag);
      }
      node.rank.barrier();
      return node.rank.gather(node.stats().net.direct_bytes - before)[0];
    };
    EXPECT_EQ(pass(1), kSize);
    if (node.first()) break_newest_pair(IBV_QPT_RC);
    EXPECT_EQ(pass(2), 0U);
    EXPECT_EQ(pass(3), kSize);
  });
}

}  // namespace
}  // namespace fabtest

extern "C" [[gnu::visibility("default")]] ibv_qp* ibv_create_qp(ibv_pd* pd,
                                                                ibv_qp_init_attr* qp_init_attr) {
  const auto real = reinterpret_cast<decltype(&ibv_create_qp)>(dlsym(RTLD_NEXT, "ibv_create_qp"));
  ibv_qp* pair = real(pd, qp_init_attr);
  if (qp_init_attr->qp_type <= IBV_QPT_UD) fabtest::newest_pairs[qp_init_attr->qp_type] = pair;
  return pair;
}
