// A process that calls exit() with endpoints open ends promptly, whatever its threads were doing,
// and leaves no peer waiting for an acknowledgement.
#include <link.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>

#include <csignal>
#include <thread>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

constexpr std::chrono::milliseconds kExitLimit = 3s;

// Two endpoints of one process, and calls that keep a thread inside the provider.
struct Busy {
  Config config{.threading = FI_THREAD_SAFE,
                .cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC}};
  Endpoint near{config};
  Endpoint far{near, config};
  fi_addr_t to = near.av.insert(far.name());
  Region region{near.domain, 64 * kKiB};
  Bytes out = Bytes(64 * kKiB);
  Bytes in = Bytes(64 * kKiB);

  void send() {
    for (const size_t size : {size_t{8}, size_t{8}, out.size()}) {
      far.post_receive(in);
      FI_POST(fi_tsend(near.ep, out.data(), size, nullptr, to, 0, nullptr));
      near.cq.drain(2);
    }
  }
  void access_memory() {
    post_write(near, to, out, region.remote());
    post_increment(near, to, in, region.remote());
    near.cq.drain(2);
  }
  void open_and_close() {
    Endpoint another(near, config);
    const Region more(near.domain, 8);
    fi_addr_t address = near.av.insert(another.name());
    another.send(to, {}, 1);
    far.receive(0, 1);
    FI_CHECK(fi_av_remove(near.av, &address, 1, 0));
  }
  void describe() { near.describe(); }
  void sleep() {
    fi_cq_tagged_entry entry;
    fi_cq_sread(near.cq, &entry, 1, nullptr, -1);
  }
};

constexpr std::pair<const char*, void (Busy::*)()> kActivities[] = {
    {"sending", &Busy::send},
    {"accessing memory", &Busy::access_memory},
    {"opening and closing", &Busy::open_and_close},
    {"describing", &Busy::describe},
    {"sleeping", &Busy::sleep},
};

// `body` publishes "ready", and must then be on its way out.
void expect_prompt_exit(const RankBody& body) {
  Job job(1);
  job.start(0, body);
  job.await("ready");
  job.join(kExitLimit);
}

// An exit() that interrupts malloc hangs in libfabric's own clean-up, whatever a provider does.
bool interrupted_the_c_library(const void* context) {
  const mcontext_t& registers = static_cast<const ucontext_t*>(context)->uc_mcontext;
#if defined(__x86_64__)
  auto* const place = reinterpret_cast<void*>(registers.gregs[REG_RIP]);
#else
  auto* const place = reinterpret_cast<void*>(registers.pc);
#endif
  dl_find_object here{};
  dl_find_object library{};
  _dl_find_object(place, &here);
  _dl_find_object(reinterpret_cast<void*>(&malloc), &library);
  return here.dlfo_link_map == library.dlfo_link_map;
}

void exit_at_a_timer(Rank& rank, void (Busy::*activity)(), suseconds_t period_us) {
  static bool asleep;
  asleep = activity == &Busy::sleep;
  Busy busy;
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int, siginfo_t*, void* context) {
    if (asleep || !interrupted_the_c_library(context)) exit(0);
  };
  sigaction(SIGALRM, &action, nullptr);
  busy.send();
  rank.publish("ready");
  const itimerval timer{.it_interval = {0, 97}, .it_value = {0, period_us}};
  setitimer(ITIMER_REAL, &timer, nullptr);
  for (;;) (busy.*activity)();
}

TEST(Exit, FromASignalHandlerInAnyCall) {
  if (kSanitized) GTEST_SKIP() << "the handler may interrupt the sanitizer";
  SideBySide cases;
  for (const auto& activity : kActivities) {
    for (const suseconds_t after : {300, 2100, 5500, 9100}) {
      cases.start(activity.first, [&] {
        expect_prompt_exit([&](Rank& rank) { exit_at_a_timer(rank, activity.second, after); });
      });
    }
  }
  cases.join();
}

// The fault comes in mid-copy: on the application's thread, or on ours if that stays away.
void exit_at_a_fault(Rank& rank, bool polling) {
  Busy busy;
  signal(SIGSEGV, [](int) { exit(0); });
  busy.send();
  void* forbidden = mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  FI_POST(fi_trecv(busy.far.ep, forbidden, 100, nullptr, FI_ADDR_UNSPEC, 0, 0, nullptr));
  rank.publish("ready");
  FI_POST(fi_tinject(busy.near.ep, busy.out.data(), 100, busy.to, 0));
  if (!polling) std::this_thread::sleep_for(200ms);
  live_until_killed();
}

TEST(Exit, FromAFaultHandlerOnEitherThread) {
  if (kSanitized) GTEST_SKIP() << "the handler may interrupt the sanitizer";
  for (const bool polling : {true, false}) {
    expect_prompt_exit([&](Rank& rank) { exit_at_a_fault(rank, polling); });
  }
}

TEST(Exit, WhileAnotherThreadIsInAnyCall) {
  if (kSanitized) GTEST_SKIP() << "the sanitizer would report the running thread";
  SideBySide cases;
  for (const auto& activity : kActivities) {
    const auto body = [&](Rank& rank) {
      Busy busy;
      std::thread([&] {
        try {
          for (;;) (busy.*activity.second)();
        } catch (const Failure&) {  // calls may fail once the exit has begun
        }
      }).detach();
      std::this_thread::sleep_for(10ms);
      rank.publish("ready");
      exit(0);
    };
    cases.start(activity.first, [&] { expect_prompt_exit(body); });
  }
  cases.join();
}

TEST(Exit, WaitsForAStoppedPeerOnceAndNotForEachEndpoint) {
  const ShortPeerTimeout timeout;
  Job job(2);
  job.start_all(as_node([](Node& node) {
    if (!node.first()) node.rank.await("never", Meanwhile::kIdle);
    std::list<Endpoint> endpoints;
    for (int i = 0; i < 8; ++i) endpoints.emplace_back(node, Config{}).send(node.other, {});
    node.rank.publish("greeted");
    node.rank.await("stopped", Meanwhile::kIdle);
    const Bytes out(node.inject_size());
    for (const Endpoint& each : endpoints) {
      for (int i = 0; i < 100; ++i)
        FI_POST(fi_tinject(each, out.data(), out.size(), node.other, 0));
    }
    exit(0);
  }));
  job.await("greeted");
  job.stop(1);
  job.publish("stopped");
  job.join(0, kExitLimit);
}

// Rank 1 exits as soon as it has seen the message.
void exit_on_arrival(size_t size, uint64_t level, bool greeted) {
  run_ranks(2, [&](Rank& rank) {
    Node node(rank);
    if (greeted) greet(node);
    const Bytes out = pattern(size, size);
    if (!node.first()) exit(node.receive(size) == out ? 0 : 1);
    post_flagged_send(node, node.other, out, 0, level);
    node.cq.wait(&out);
  });
}

TEST(Exit, WithoutACloseStillAcknowledges) {
  SideBySide cases;
  for (const size_t size : {size_t{0}, size_t{8}, size_t{1000}, 12 * kKiB, kRendezvous}) {
    for (const uint64_t level : {FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE}) {
      const bool greeted = level != FI_DELIVERY_COMPLETE;
      cases.start(numbered("size", size) + numbered(", flags", level),
                  [&] { exit_on_arrival(size, level, greeted); });
    }
  }
  cases.join();
}

TEST(Exit, WithoutACloseStillDeliversWhatWasInjected) {
  run_ranks(2, [](Rank& rank) {
    Node node(rank);
    for (uint64_t i = 0; i < 100; ++i) {
      const Bytes message = pattern(i, node.inject_size());
      if (node.first()) {
        FI_POST(fi_tinject(node.ep, message.data(), message.size(), node.other, 0));
      } else {
        ASSERT_TRUE(same_bytes(node.receive(message.size()), message));
      }
    }
    exit(0);
  });
}

}  // namespace
}  // namespace fabtest
