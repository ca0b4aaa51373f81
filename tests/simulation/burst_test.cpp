// Which short messages share a datagram.
#include <gtest/gtest.h>

#include "tests/simulation/world.hpp"

namespace netshm::test {
namespace {

class Bursts : public testing::Test {
 protected:
  Bursts() : sender(world.start(0)) {
    world.start(1);
    inject(0);
    sender.wake();
    world.run_for(100ms);
    world.tap = [this](size_t from, size_t, Datagram&) {
      datagrams += from == 0;
      return true;
    };
  }

  void inject(uint64_t flags) {
    std::byte byte{};
    const iovec part{&byte, 1};
    ASSERT_EQ(sender.ctx.submit({.kind = Kind::tagged,
                                 .completion = {nullptr, FI_INJECT | flags},
                                 .address = 1,
                                 .data = {&part, 1}}),
              0);
  }

  World world{1, 2};
  Node& sender;
  size_t datagrams = 0;
};

TEST_F(Bursts, MessagesWithMoreToComeLeaveTogetherWithTheLast) {
  for (int i = 0; i < 3; ++i) inject(FI_MORE);
  EXPECT_EQ(datagrams, 0);
  inject(0);
  EXPECT_EQ(datagrams, 1);
}

TEST_F(Bursts, AMessageLeavesThoughTheApplicationBreaksItsWordAndGoesAway) {
  sender.change_habit(Habit::computes);
  inject(FI_MORE);
  world.run_for(1ms);
  EXPECT_GE(datagrams, 1);
}

}  // namespace
}  // namespace netshm::test
