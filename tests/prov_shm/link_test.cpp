// Two contexts on real shared memory, whose progress threads the test plays.
#include <gtest/gtest.h>

#include "prov_shm/names.hpp"
#include "prov_shm/transport.hpp"
#include "tests/simulation/thread.hpp"
#include "tests/support/bench.hpp"

namespace netshm::test {
namespace {

struct NeighbourHardware {
  SimulatedThread thread{Clock::now};
  const Address name = shm::NameFormat::name_for({});
  shm::ShmTransport transport{EndpointConfig{name}, 0, Settings{}};
};

class Neighbour : NeighbourHardware, public Rig {
 public:
  explicit Neighbour(Bench& bench) : Rig(bench, {}, {}) {
    bench.insert(name);
    ctx.start(bench.av, {&transport}, thread);
    thread.run(false);  // which starts to listen
  }

  void progress() {
    {
      // The transport passes over descriptors that are not its own.
      const Lock::Guard guard(ctx.lock());
      for (int fd = 0; fd < transport.wait_fd() + 32; ++fd) transport.on_event(fd);
    }
    ctx.progress();
  }
};

TEST(ShmLink, TwoWhoCallEachOtherBeforeEitherHasAnsweredShareOne) {
  const shm::NameFormat format;
  Bench bench(format);
  Neighbour first(bench);
  Neighbour second(bench);
  ASSERT_EQ(first.send(1, {}, 7), 0);
  ASSERT_EQ(second.send(0, {}, 7), 0);
  for (int round = 0; round < 8; ++round) {
    first.progress();
    second.progress();
  }
  for (const Neighbour* each : {&first, &second}) {
    const netshm_stats stats = each->ctx.statistics();
    EXPECT_EQ(stats.unexpected_messages, 1);
    EXPECT_EQ(stats.shm.peers, 1);
  }
}

}  // namespace
}  // namespace netshm::test
