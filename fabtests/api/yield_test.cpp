// Giving up the core when a poll finds nothing. These count calls of sched_yield, and time nothing.
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include "fabtests/api/sleeper.hpp"

namespace {
thread_local size_t yields = 0;
thread_local const std::function<void()>* during_yield = nullptr;
}  // namespace

// The dynamic linker gives this to the plugins, in place of the C library's.
extern "C" [[gnu::visibility("default")]] int sched_yield() noexcept {
  ++yields;
  if (during_yield != nullptr) (*std::exchange(during_yield, nullptr))();
  return static_cast<int>(syscall(SYS_sched_yield));
}

namespace fabtest {
namespace {

using Spin = std::pair<const char*, std::function<void()>>;

// Runs `check` on every call in which middleware spins, each of which comes to nothing here.
void with_every_spin(const char* setting, const std::function<void(const Spin&)>& check) {
  run_alone([&] {
    setenv("FI_NET_YIELD", setting, 1);
    setenv("FI_SHM_RX_SIZE", "16", 1);
    Endpoint endpoint({.threading = FI_THREAD_SAFE,
                       .cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC}});
    const Counter& counter = endpoint.bind_counter(FI_SEND);
    const Fid<fid_wait> wait_set = open_wait_set(endpoint.domain);
    Fid<fid_eq> eq;
    Fid<fid_poll> poll_set;
    FI_CHECK(fi_eq_open(endpoint.domain.fabric, nullptr, eq.out(), nullptr));
    FI_CHECK(fi_poll_open(endpoint.domain, nullptr, poll_set.out()));
    FI_CHECK(fi_poll_add(poll_set, endpoint.cq.fid(), 0));
    // Receives are the quickest to run out of.
    const fi_msg nothing{.addr = FI_ADDR_UNSPEC};
    const auto post = [&] { return fi_recvmsg(endpoint, &nothing, 0); };
    fi_cq_tagged_entry entry;
    const auto probe = [&] {
      const fi_msg_tagged any{.addr = FI_ADDR_UNSPEC};
      fi_cq_err_entry error{};
      FI_CHECK(fi_trecvmsg(endpoint, &any, FI_PEEK));
      EXPECT_EQ(fi_cq_readerr(endpoint.cq, &error, 0), 1);
    };
    const Spin spins[] = {{"fi_cq_read", [&] { fi_cq_read(endpoint.cq, &entry, 1); }},
                          {"fi_cq_read of nothing", [&] { fi_cq_read(endpoint.cq, nullptr, 0); }},
                          {"fi_cq_sread", [&] { fi_cq_sread(endpoint.cq, &entry, 1, nullptr, 0); }},
                          {"fi_cntr_read", [&] { counter.value(); }},
                          {"fi_cntr_wait", [&] { fi_cntr_wait(counter, 1, 0); }},
                          {"fi_eq_read", [&] { fi_eq_read(eq, nullptr, nullptr, 0, 0); }},
                          {"fi_wait", [&] { fi_wait(wait_set, 0); }},
                          {"fi_poll", [&] { fi_poll(poll_set, &entry.op_context, 1); }},
                          {"a probe", probe}};
    for (const Spin& spin : spins) check(spin);
    while (post() == 0) continue;
    check({"a refused call", [&] { EXPECT_EQ(post(), -FI_EAGAIN); }});
    FI_CHECK(fi_poll_del(poll_set, endpoint.cq.fid(), 0));
  });
}

TEST(Yielding, EverySpinYieldsInTheEndWithNoLockHeld) {
  with_every_spin("auto", [](const Spin& spin) {
    // This would hang on any lock that the yielding thread held.
    const std::function<void()> spin_on_another_thread = [&] { std::thread(spin.second).join(); };
    during_yield = &spin_on_another_thread;
    const auto deadline = Clock::now() + scaled(kPatience);
    while (during_yield != nullptr && Clock::now() < deadline) spin.second();
    EXPECT_EQ(std::exchange(during_yield, nullptr), nullptr) << spin.first;
  });
}

TEST(Yielding, ASettingForcesEither) {
  for (const bool always : {true, false}) {
    with_every_spin(always ? "yes" : "No", [always](const Spin& spin) {
      const size_t calls = always ? 3 : 5000;
      yields = 0;
      for (size_t i = 0; i < calls; ++i) spin.second();
      EXPECT_EQ(yields, always ? calls : 0) << spin.first;
    });
  }
}

TEST(Yielding, TwoRanksOnOneCoreHandItOver) {
  constexpr size_t kRoundTrips = 50;
  cpu_set_t one_core{};
  CPU_SET(sched_getcpu(), &one_core);
  run_pair({}, [&](Node& node) {
    ASSERT_EQ(sched_setaffinity(0, sizeof one_core, &one_core), 0);
    node.send(node.other, {});
    node.receive(0);
    node.rank.barrier();
    yields = 0;
    for (size_t i = 0; i < kRoundTrips; ++i) {
      fi_cq_tagged_entry entry;
      FI_CHECK(fi_trecv(node, nullptr, 0, nullptr, node.other, 0, 0, nullptr));
      if (node.first()) FI_CHECK(fi_tinject(node, nullptr, 0, node.other, 0));
      while (fi_cq_read(node.cq, &entry, 1) == -FI_EAGAIN) continue;
      if (!node.first()) FI_CHECK(fi_tinject(node, nullptr, 0, node.other, 0));
    }
    EXPECT_GE(yields, kRoundTrips / 4);
  });
}

// As Open MPI does where it knows that ranks outnumber cores.
TEST(Yielding, IsLeftToAnApplicationThatYieldsByItself) {
  run_alone([] {
    cpu_set_t one_core{};
    CPU_SET(sched_getcpu(), &one_core);
    ASSERT_EQ(sched_setaffinity(0, sizeof one_core, &one_core), 0);
    const Endpoint endpoint;
    std::atomic<size_t> turns = 0;
    const std::jthread other([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++turns) syscall(SYS_sched_yield);
    });
    yields = 0;
    for (int i = 0; i < 300; ++i) {
      for (const size_t seen = turns; turns == seen;) syscall(SYS_sched_yield);
      fi_cq_read(endpoint.cq, nullptr, 0);
    }
    EXPECT_EQ(yields, 0U);
  });
}

}  // namespace
}  // namespace fabtest
