// FI_NET_RAILS on Soft-RoCE. The test makes devices of its own, which no other test must see.
#include "fabtests/faults/rails.hpp"

namespace fabtest {
namespace {

// Rail $1 is a veth pair: rank 0 has the device a$1 at one end, and rank 1 has b$1 at the other. As
// in scripts/lib/guest/session.sh, rules make this host's packets cross it, or else go nowhere.
constexpr const char* kRaiseRail = R"(
  ip link set ra$1 up; ip link set rb$1 up
  ip route replace 10.90.$1.2 dev ra$1 table 2$1; ip route replace 10.90.$1.1 dev rb$1 table 3$1
)";
constexpr const char* kAddRail = R"(
  ip link add ra$1 mtu 9000 type veth peer name rb$1 mtu 9000
  ip address add 10.90.$1.1/24 dev ra$1; ip address add 10.90.$1.2/24 dev rb$1
  ip rule add pref 2$1 iif lo from 10.90.$1.1 to 10.90.$1.2 lookup 2$1
  ip rule add pref 3$1 iif lo from 10.90.$1.2 to 10.90.$1.1 lookup 3$1
  ip route add unreachable default table 2$1; ip route add unreachable default table 3$1
  rdma link add a$1 type rxe netdev ra$1; rdma link add b$1 type rxe netdev rb$1
)";
constexpr const char* kDeleteRail =
    "rdma link delete a$1; rdma link delete b$1; ip link delete ra$1";

std::string for_rail(size_t rail, const std::string& commands) {
  return numbered("set --", rail) + "\n" + commands;
}

class Rails : public testing::Test {
 protected:
  void SetUp() override {
    for (const size_t rail : {0, 1}) shell(for_rail(rail, std::string(kAddRail) + kRaiseRail));
  }
  void TearDown() override {
    for (const size_t rail : {0, 1}) shell(for_rail(rail, kDeleteRail));
  }
};

TEST_F(Rails, TheFirstPortGoesDownAndReturns) {
  run_ranks(2, [](Rank& rank) {
    const Setting rails("FI_NET_RAILS", rank.id() == 0 ? "a?" : "b?");
    target().domain = rank.id() == 0 ? "a0" : "b0";
    Node node(rank);
    ASSERT_EQ(node.info().addr_format, FI_ADDR_IB_UD);
    lose_and_regain_rail(node, 128 * kKiB, 0, for_rail(0, "ip link set ra$1 down"),
                         for_rail(0, kRaiseRail));
    rank.barrier();
  });
}

}  // namespace
}  // namespace fabtest
