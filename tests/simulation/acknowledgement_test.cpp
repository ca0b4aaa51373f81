// When acknowledgements leave, between ranks that compute.
#include <gtest/gtest.h>

#include "tests/simulation/traffic.hpp"

namespace netshm::test {
namespace {

class Acknowledgements : public testing::Test {
 protected:
  Acknowledgements() {
    for (const size_t index : {0, 1}) world_.start(index, outcomes_.watch());
    for (int i = 0; i < 4; ++i) exchange(100us);  // first contact, and credit
    world_.run_for(10ms);
    outcomes_ = {};
    world_.tap = [this](size_t /*from*/, size_t /*to*/, const Datagram& datagram) {
      const bool is_data = load<net::PacketType>(datagram.data()) == net::PacketType::data;
      ++(is_data ? data_packets_ : bare_packets_);
      return !(is_data && std::exchange(drops_next_, false));
    };
  }

  void send(size_t from, uint64_t level) {
    world_.node(1 - from)->post(room_, 0, nullptr);
    world_.node(from)->send(1 - from, message_, 0, nullptr, level);
    world_.node(from)->wake();
  }
  bool await(size_t& count, size_t more, Duration patience = 1s) {
    return world_.run_until([&, wanted = count + more] { return count >= wanted; }, patience);
  }
  void exchange(Duration computation) {
    for (const size_t index : {0, 1}) send(index, 0);
    ASSERT_TRUE(await(outcomes_.received, 2));
    for (const size_t index : {0, 1}) world_.node(index)->stall_until(world_.now() + computation);
    world_.run_for(computation - 1us);
  }

  const Datagram message_ = Datagram(4 * kKiB);
  Datagram room_ = message_;
  Outcomes outcomes_;
  World world_{1, 2};
  size_t data_packets_ = 0;
  size_t bare_packets_ = 0;
  bool drops_next_ = false;
};

TEST_F(Acknowledgements, OfAHaloExchangeRideOnTheNextOne) {
  for (const Duration computation : {10us, 200us, 1500us}) {
    data_packets_ = bare_packets_ = 0;
    for (int step = 0; step < 200; ++step) exchange(computation);
    EXPECT_LT(20 * bare_packets_, data_packets_) << computation / 1us << " us";
  }
  EXPECT_EQ(outcomes_.failed, 0);
}

TEST_F(Acknowledgements, DoNotHoldUpASendThatNamesNoLevel) {
  world_.node(1)->stall_until(world_.now() + 1s);
  send(0, 0);
  EXPECT_TRUE(await(outcomes_.sent, 1, 10us));
}

TEST_F(Acknowledgements, ThatAreAwaitedLeaveInThePollThatDelivers) {
  for (const uint64_t level : {FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE}) {
    send(0, level);
    ASSERT_TRUE(await(outcomes_.received, 1));
    world_.node(1)->stall_until(world_.now() + 1ms);
    EXPECT_TRUE(await(outcomes_.sent, 1, 20us));
    world_.run_for(2ms);
  }
}

TEST_F(Acknowledgements, AreNotLateForAWhileAfterALoss) {
  const auto time_to_acknowledge = [this] {
    const Time start = world_.now();
    send(0, 0);
    EXPECT_TRUE(world_.run_until([this] { return world_.node(0)->nic().flushed(); }, 1s));
    return world_.now() - start;
  };
  EXPECT_GT(time_to_acknowledge(), net::kLateAckDelay);
  drops_next_ = true;
  time_to_acknowledge();
  EXPECT_LT(time_to_acknowledge(), 100us);
  world_.run_for(3s);
  EXPECT_GT(time_to_acknowledge(), net::kLateAckDelay);
}

}  // namespace
}  // namespace netshm::test
