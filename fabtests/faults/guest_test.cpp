// The provider is a guest in the application's process: signals and children are not its business.
#include <sys/time.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

std::array<std::atomic<int>, NSIG> signals_taken;

// Without SA_RESTART, so that system calls are interrupted.
void count_signals(std::initializer_list<int> numbers) {
  struct sigaction action {};
  action.sa_handler = [](int number) { ++signals_taken[number]; };
  for (const int number : numbers) sigaction(number, &action, nullptr);
}

std::vector<sighandler_t> dispositions() {
  std::vector<sighandler_t> handlers;
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    handlers.push_back(action.sa_handler);
  }
  return handlers;
}

TEST(Signals, DispositionsAndTheMaskStayAsTheyWere) {
  run_ranks(2, [](Rank& rank) {
    find_entry({});  // loading libfabric's other providers is not under test
    count_signals({SIGINT, SIGTERM, SIGBUS, SIGPIPE, SIGUSR1});
    const auto before = dispositions();
    as_node([&](Node& node) {
      exchange_every_size(node);
      EXPECT_EQ(dispositions(), before);
    })(rank);
    EXPECT_EQ(dispositions(), before);
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    EXPECT_TRUE(sigisemptyset(&blocked));
  });
}

TEST(Signals, NoProviderThreadTakesThem) {
  run_pair({.progress = FI_PROGRESS_AUTO}, [](Node& node) {
    greet(node);
    for (const int number : {SIGINT, SIGTERM, SIGALRM, SIGCHLD, SIGUSR1, SIGRTMIN}) {
      count_signals({number});
      sigset_t one;
      sigemptyset(&one);
      sigaddset(&one, number);
      pthread_sigmask(SIG_BLOCK, &one, nullptr);
      kill(getpid(), number);  // any thread that has it unblocked would take it
      std::this_thread::sleep_for(10ms);
      const timespec at_once{};
      EXPECT_EQ(sigtimedwait(&one, nullptr, &at_once), number);
      EXPECT_EQ(signals_taken[number], 0);
    }
  });
}

TEST(Signals, AProfilersTimerDisturbsNothing) {
  run_pair({}, [](Node& node) {
    count_signals({SIGALRM});
    const itimerval often{{0, 200}, {0, 200}};
    setitimer(ITIMER_REAL, &often, nullptr);
    exchange_every_size(node);
    const itimerval never{};
    setitimer(ITIMER_REAL, &never, nullptr);
    EXPECT_GT(signals_taken[SIGALRM], 0);
  });
}

void fork_and_wait(const std::function<void()>& in_child) {
  fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) in_child();
  int status = -1;
  wait_until("the child to end", [&] { return waitpid(child, &status, WNOHANG) == child; });
  EXPECT_EQ(status, 0);
}

void survive_a_child(const std::function<void()>& in_child) {
  run_pair({}, [&](Node& node) {
    fork_and_wait(in_child);  // before first contact
    greet(node);
    const Bytes out = pattern(node.rank.id(), kRendezvous);
    node.post_send(node.other, out, 1);
    fork_and_wait(in_child);  // and with a transfer pending
    EXPECT_TRUE(holds_pattern(node.receive(kRendezvous, 1, node.other), 1 - node.rank.id()));
    node.cq.wait(&out);
    exchange_every_size(node);
    target().has_shm() ? expect_only_shm(node) : expect_only_net(node);
  });
}

// exit() runs libfabric's destructor, and so the provider's cleanup, in the child.
TEST(Fork, AChildThatExitsDisturbsNothing) {
  if (kSanitized) GTEST_SKIP() << "the child would report its parent's memory and threads as leaks";
  survive_a_child([] { exit(0); });
}

TEST(Fork, AChildThatExecsDisturbsNothing) {
  survive_a_child([] {
    execlp("true", "true", nullptr);
    _exit(1);
  });
}

// The fork may come between any two steps of the other thread, such as making a socket and noting
// it.
TEST(Fork, WhileAnotherThreadOpensEndpointsLeavesTheChildNothing) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer's own locks may be held across the fork";
  run_alone([] {
    const Config config{.threading = FI_THREAD_SAFE};
    const auto domain = std::make_shared<Domain>(config);
    const size_t descriptors = Holdings::now().descriptors;
    const std::jthread opener([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        Endpoint endpoint(domain, config);
        endpoint.send(endpoint.av.insert(endpoint.name()), {});
      }
    });
    for (int round = 0; round < 120 && !HasFailure(); ++round) {
      fork_and_wait([&] {
        EXPECT_LE(Holdings::now().descriptors, descriptors);
        if (round % 5 == 0) {  // a child may use the provider afresh
          Endpoint own;
          own.send(own.av.insert(own.name()), pattern(1, 8));
          EXPECT_TRUE(holds_pattern(own.receive(8), 1));
        }
        fflush(nullptr);
        _exit(HasFailure());
      });
    }
  });
}

}  // namespace
}  // namespace fabtest
