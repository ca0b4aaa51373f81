// The provider is a guest in the application's process: signals and children are not its business.
#include <sys/resource.h>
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

// As in a server that calls daemon() too late.
TEST(Fork, EveryCallOnAnInheritedEndpointIsAnError) {
  run_nodes(1, {.cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD}}, [](Node& node) {
    const Counter& counter = node.bind_counter(FI_RECV);
    Region region(node.domain, 8);
    const Remote remote = region.remote();
    for (int i = 0; i < 20; ++i) {
      node.send(node.self, {});
      node.receive(0);
    }
    const Bytes name = node.name();
    fork_and_wait([&] {
      fi_cq_tagged_entry entry;
      uint64_t word = 0;
      fid* queue = node.cq.fid();
      fid_ep* another = nullptr;
      const std::vector<ssize_t> results{
          fi_cq_read(node.cq, &entry, 1),
          fi_cq_sread(node.cq, &entry, 1, nullptr, 10),
          fi_trywait(node.domain.fabric, &queue, 1),
          fi_tinject(node, &word, 8, node.self, 0),
          fi_trecv(node, &word, 8, nullptr, FI_ADDR_UNSPEC, 0, 0, &word),
          fi_write(node, &word, 8, nullptr, node.self, remote.addr, remote.key, &word),
          fi_inject_atomic(node, &word, 1, node.self, remote.addr, remote.key, FI_UINT64, FI_SUM),
          fi_cntr_wait(counter, 100, 10),
          fi_av_insert(node.av, name.data(), 1, &word, 0, nullptr),
          fi_endpoint(node.domain, &node.info(), &another, nullptr)};
      EXPECT_EQ(results, std::vector<ssize_t>(results.size(), -FI_EOPBADSTATE));
      EXPECT_EQ(counter.value(), 20U);
      EXPECT_GT(counter.errors(), 0U);
      EXPECT_EQ(fi_close(node.ep.fid()), 0);
      fflush(nullptr);
      _exit(HasFailure());
    });
    node.send(node.self, pattern(1, 8));
    EXPECT_TRUE(holds_pattern(node.receive(8), 1));
  });
}

void talk_to_itself(Endpoint& endpoint) {
  endpoint.send(endpoint.av.insert(endpoint.name()), pattern(1, 8));
  EXPECT_TRUE(holds_pattern(endpoint.receive(8), 1));
}

TEST(Fork, ADomainThatHadNoEndpointWorksInTheChild) {
  run_alone([] {
    const auto domain = std::make_shared<Domain>();
    fork_and_wait([&] {
      Endpoint endpoint(domain, {});
      talk_to_itself(endpoint);
      fflush(nullptr);
      _exit(HasFailure());
    });
  });
}

TEST(Fork, AnInheritedPollSetClosesWithItsMembers) {
  run_alone([] {
    const Endpoint endpoint;
    fi_poll_attr attr{};
    fid_poll* set = nullptr;
    FI_CHECK(fi_poll_open(endpoint.domain, &attr, &set));
    FI_CHECK(fi_poll_add(set, endpoint.cq.fid(), 0));
    fork_and_wait([&] { _exit(fi_close(&set->fid) != 0); });
    FI_CHECK(fi_poll_del(set, endpoint.cq.fid(), 0));
    FI_CHECK(fi_close(&set->fid));
  });
}

// These handlers are older than the provider's, so they run while those have the fork in hand.
TEST(Fork, AnyHandlerMayUseTheProvider) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer's own locks are held across the fork";
  static std::unique_ptr<Endpoint> made_in_child;
  const auto use = [] {
    Endpoint endpoint;
    const Region region(endpoint.domain, 2 * kMiB);
    talk_to_itself(endpoint);
  };
  const Setting moves("FI_SHM_MOVE_REGIONS", "yes");
  run_alone([&] {
    pthread_atfork(use, use, [] {
      made_in_child = std::make_unique<Endpoint>();
      const Region region(made_in_child->domain, 2 * kMiB);
    });
    {
      const Endpoint earlier;
      const Region region(earlier.domain, 2 * kMiB);
      alarm(20);
      fflush(nullptr);
      const pid_t child = fork();
      if (child == 0) {
        alarm(10);
        made_in_child->post_send(made_in_child->av.insert(made_in_child->name()), region.bytes);
        Bytes in(region.bytes.size());
        made_in_child->post_receive(in);
        fi_cq_tagged_entry entry{};
        while (entry.op_context != &in) fi_cq_read(made_in_child->cq, &entry, 1);
        _exit(HasFailure());
      }
      int status = -1;
      waitpid(child, &status, 0);
      EXPECT_EQ(status, 0);
    }
  });
}

// A thread's stack is as large as `ulimit -s` was when the program started, unless it says
// otherwise.
TEST(Threads, NeedNoStackOfTheSizeThatFortranAsksFor) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer needs more address space";
  run_alone([] {
    constexpr size_t kLimit = 4096 * kMiB;
    pthread_attr_t defaults;
    pthread_attr_init(&defaults);
    pthread_attr_setstacksize(&defaults, kLimit);
    ASSERT_EQ(pthread_setattr_default_np(&defaults), 0);
    const rlimit space{kLimit, kLimit};
    ASSERT_EQ(setrlimit(RLIMIT_AS, &space), 0);
    Endpoint endpoint;
    talk_to_itself(endpoint);
  });
}

}  // namespace
}  // namespace fabtest
