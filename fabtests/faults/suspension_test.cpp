// A batch system suspends a whole job for longer than any timeout, and its signals do not arrive
// together. The time in which a rank did not run must count against none of its peers.
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

// Has the kernel stop this process after `delay`, which is less than a second.
void stop_after(std::chrono::nanoseconds delay) {
  sigevent event{};
  event.sigev_signo = SIGSTOP;
  event.sigev_notify = SIGEV_SIGNAL;
  timer_t timer{};
  const itimerspec once{.it_value = {.tv_nsec = delay.count()}};
  if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0) abort();
  timer_settime(timer, 0, &once, nullptr);
}

void await_stop(pid_t pid) {
  siginfo_t stopped;
  waitid(P_PID, pid, &stopped, WSTOPPED | WEXITED | WNOWAIT);
}

// Rank 0 runs `begin` when rank 1 is stopped already, and is the first to be resumed. The time that
// it runs alone does count against rank 1. So its own timers end that time, and not a sleep of the
// test's, which a busy machine can stretch to the peer timeout.
void suspend_during(const ShortPeerTimeout& timeout, const NodeBody& prepare,
                    const NodeBody& begin) {
  Job job(2);
  job.start_all(as_node([&](Node& node) {
    prepare(node);
    node.rank.barrier();
    node.rank.publish("prepared");
    node.rank.await("begin", Meanwhile::kDoze);
    if (node.first()) {
      struct sigaction when_resumed {};
      when_resumed.sa_handler = [](int) { stop_after(50ms); };
      when_resumed.sa_flags = SA_RESETHAND | SA_RESTART;
      sigaction(SIGCONT, &when_resumed, nullptr);
      stop_after(250ms);
    }
    begin(node);
  }));
  job.await("prepared");
  job.stop(1);
  job.publish("begin");
  await_stop(job.pid(0));
  std::this_thread::sleep_for(timeout.time + 200ms);
  job.resume(0);
  await_stop(job.pid(0));
  job.resume(1);
  job.resume(0);
  job.join();
}

void answer_late(Node& node) {
  if (node.first()) {
    EXPECT_TRUE(holds_pattern(node.receive(8, 0, node.other), 1));
  } else {
    node.send(node.other, pattern(1, 8));
  }
}

void inject_and_close(Node& node) {
  constexpr uint64_t kMessages = 200;  // more than a stopped neighbour's ring takes
  for (uint64_t i = 0; i < kMessages; ++i) {
    const Bytes message = pattern(i, node.inject_size());
    if (node.first()) {
      FI_POST(fi_tinject(node.ep, message.data(), message.size(), node.other, 0));
    } else {
      ASSERT_TRUE(same_bytes(node.receive(message.size()), message));
    }
  }
  node.ep.close();
}

TEST(Suspension, OfTheWholeJobIsNoError) {
  const ShortPeerTimeout timeout;
  SideBySide cases;
  for (const bool greeted : {false, true}) {
    const NodeBody prepare = [=](Node& node) { greeted ? greet(node) : void(); };
    const std::string state = greeted ? ", established" : ", at first contact";
    cases.start("transfers" + state,
                [&] { suspend_during(timeout, prepare, exchange_every_size); });
    cases.start("a receive" + state, [&] { suspend_during(timeout, prepare, answer_late); });
    cases.start("a close" + state, [&] { suspend_during(timeout, prepare, inject_and_close); });
  }
  cases.join();
}

}  // namespace
}  // namespace fabtest
