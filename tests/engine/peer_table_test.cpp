#include <gtest/gtest.h>

#include "prov_shm/names.hpp"
#include "tests/support/bench.hpp"

namespace netshm::test {
namespace {

TEST(PeerTable, KeepsEveryResolvedPeerOnTheFastPath) {
  constexpr fi_addr_t kPeers = 1000;
  const shm::NameFormat format;
  Bench bench(format);
  for (fi_addr_t i = 0; i < kPeers; ++i) bench.insert(shm::NameFormat::name_for({}));
  PeerTable peers;
  peers.use(bench.av);
  for (fi_addr_t i = 0; i < kPeers; i += 2) ASSERT_NE(peers.resolve(i), nullptr);

  for (fi_addr_t i = 0; i < kPeers; i += 2) {
    ASSERT_NE(peers.cached(i), nullptr) << i;
    EXPECT_EQ(peers.cached(i)->names.index, i);
    EXPECT_EQ(peers.cached(i + 1), nullptr);
  }
  for (const fi_addr_t absent : {kPeers, fi_addr_t{1} << 63, FI_ADDR_NOTAVAIL})
    EXPECT_EQ(peers.resolve(absent), nullptr);
}

}  // namespace
}  // namespace netshm::test
