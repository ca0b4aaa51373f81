// Calls that take long on real hardware: they are few, and nobody else waits for them.
#include <sys/prctl.h>

#include <algorithm>
#include <atomic>

#include "fabtests/verbs/fabric_scenes.hpp"

namespace fabtest {
namespace {

// Holds up the next call of one kind, until it is opened or has waited for too long.
class Gate {
 public:
  explicit Gate(const std::string& call) {
    fabric()->on_slow_call = [call, state = state_](const std::string& each) {
      if (State free = State::kUnused;
          each == call && state->compare_exchange_strong(free, State::kHolding)) {
        const auto limit = Clock::now() + scaled(3s);
        while (*state == State::kHolding && Clock::now() < limit) usleep(500);
        *state = State::kOpen;
      }
      return 0;
    };
  }
  ~Gate() { open(); }

  void await_call() const {
    wait_until("the call", [&] { return *state_ != State::kUnused; });
  }
  // Returns whether the call was still waiting.
  bool open() { return state_->exchange(State::kOpen) == State::kHolding; }

 private:
  enum class State { kUnused, kHolding, kOpen };
  const std::shared_ptr<std::atomic<State>> state_ = std::make_shared<std::atomic<State>>();
};

class SlowCall : public testing::TestWithParam<const char*> {};

TEST_P(SlowCall, HoldsUpNoOtherPeer) {
  const Setting one_link("FI_NET_RC_POOL", "1");
  on_fabric(Link::kRoce, [] {
    TwoEnds ends;
    Endpoint third(on_nic("nic3"));
    ends.expect_every_way();
    progress_for(20ms);
    Gate gate(GetParam());
    // A first contact and a long message, whose link takes the place of another.
    const Bytes out = pattern(1, kLongMessage);
    Bytes in(kLongMessage);
    third.post_receive(in);
    ends.one.post_send(ends.one.av.insert(third.name()), out);
    gate.await_call();
    for (Endpoint* each : {&ends.one, &ends.two})
      carry(*each, each == &ends.one ? ends.two : ends.one);
    EXPECT_TRUE(gate.open()) << "the other messages waited for it";
    third.cq.wait(&in);
    ends.one.cq.wait(&out);
    EXPECT_TRUE(in == out);
  });
}

INSTANTIATE_TEST_SUITE_P(Each, SlowCall,
                         testing::Values("ibv_create_ah", "ibv_reg_mr", "ibv_dereg_mr",
                                         "ibv_create_qp", "ibv_modify_qp", "ibv_destroy_qp"),
                         [](const auto& call) { return call.param; });

TEST(SlowResolution, HoldsUpNoOtherFirstContact) {
  on_fabric(Link::kRoce, [] {
    TwoEnds ends;
    Endpoint third(on_nic("nic3"));
    Gate gate("ibv_create_ah");
    const Bytes out = pattern(1, 100);
    ends.one.post_send(ends.one.av.insert(third.name()), out);
    gate.await_call();
    EXPECT_EQ(carry(ends.one, ends.two, kLongMessage), Way::kRead);
    EXPECT_TRUE(gate.open());
    EXPECT_EQ(third.receive(100), out);
  });
}

TEST(SlowRegistration, GivesWayToDatagrams) {
  on_fabric(Link::kRoce, [] {
    TwoEnds ends;
    Gate gate("ibv_reg_mr");
    EXPECT_EQ(carry(ends.one, ends.two, kLongMessage), Way::kDatagrams);
    EXPECT_TRUE(gate.open());
  });
}

TEST(SlowCalls, WakeASleeper) {
  on_fabric(Link::kRoce, [] {
    TwoEnds ends({.cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC}});
    fabric()->on_slow_call = [](const std::string&) { return usleep(3000), 0; };
    const Bytes out = pattern(1, kLongMessage);
    Bytes in(kLongMessage);
    ends.two.post_receive(in);
    ends.one.post_send(ends.one.av.insert(ends.two.name()), out);
    ends.two.cq.sleep_for_next();
    ends.one.cq.sleep_for_next();
    EXPECT_EQ(ends.two.stats().net.direct_bytes, kLongMessage);
  });
}

// Those from a region are ready at once, and must still wait for the ones before them.
TEST(SlowCalls, KeepManyReadsApart) {
  on_fabric(Link::kRoce, [] {
    static constexpr size_t kCount = 60;
    TwoEnds ends;
    const fi_addr_t to = ends.one.av.insert(ends.two.name());
    std::vector<Bytes> out;
    std::vector<Bytes> in(kCount, Bytes(kLongMessage));
    std::vector<Fid<fid_mr>> regions(kCount);
    for (size_t i = 0; i < kCount; ++i) out.push_back(pattern(i, kLongMessage));
    for (size_t i = 0; i < kCount; ++i) {
      Bytes& registered = i % 3 == 0 ? out[i] : in[i];
      FI_CHECK(fi_mr_reg(i % 3 == 0 ? ends.one.domain : ends.two.domain, registered.data(),
                         kLongMessage, FI_SEND | FI_RECV, 0, 0, 0, regions[i].out(), nullptr));
    }
    for (int round = 0; round < 2; ++round) {
      for (size_t i = 0; i < kCount; ++i) ends.one.post_send(to, out[i], i);
      for (size_t i = kCount; i-- > 0;) {
        FI_POST(fi_trecv(ends.two, in[i].data(), kLongMessage,
                         i % 3 == 0 ? nullptr : fi_mr_desc(regions[i]), FI_ADDR_UNSPEC, i, 0,
                         &in[i]));
      }
      for (size_t i = 0; i < kCount; ++i) {
        ends.two.cq.wait(&in[i]);
        EXPECT_TRUE(in[i] == out[i]) << i;
        std::ranges::fill(in[i], 0);
      }
      ends.one.cq.drain(kCount);
    }
    EXPECT_EQ(ends.two.stats().net.direct_bytes, 2 * kCount * kLongMessage);
  });
}

// Only a read that is broken off has to wait for the device.
TEST(SlowCalls, AreMadeByNoThreadThatHoldsAContext) {
  const Setting one_link("FI_NET_RC_POOL", "1");
  on_fabric(Link::kRoce, [] {
    TwoEnds ends;
    Endpoint third(on_nic("nic3"));
    fabric()->on_slow_call = [](const std::string& call) {
      std::array<char, 16> thread{};
      prctl(PR_GET_NAME, thread.data());
      const std::string name = thread.data();
      EXPECT_TRUE(name == "netshm-verbs" || name == "netshm-port") << call << " on " << name;
      return 0;
    };
    ends.expect_every_way();
    carry(ends.one, third, kLongMessage);
    fabric()->passes_rc = false;
    EXPECT_EQ(carry(ends.one, ends.two, kLongMessage), Way::kDatagrams);
    fabric()->nics["nic1"].gids = {{5, {"::ffff:127.0.0.1"}}};
    raise_event("nic1", IBV_EVENT_GID_CHANGE);
    carry(ends.one, third);
    fabric()->on_slow_call = nullptr;
  });
}

}  // namespace
}  // namespace fabtest
