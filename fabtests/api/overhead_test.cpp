// What the steady state must not do: allocate, or, over shared memory, call the kernel.
// A program of its own, because it replaces malloc and epoll_wait.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <thread>

#include "fabtests/support/fabtest.hpp"

namespace {
std::atomic<uint64_t> allocations;
std::mutex progress_thread_awake;  // that thread holds it, except inside epoll_wait
std::atomic<bool> progress_thread_seen;
}  // namespace

#pragma GCC visibility push(default)
extern "C" {
void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* old, size_t size);
void* __libc_memalign(size_t alignment, size_t size);

void* malloc(size_t size) { return ++allocations, __libc_malloc(size); }
void* calloc(size_t count, size_t size) { return ++allocations, __libc_calloc(count, size); }
void* realloc(void* old, size_t size) { return ++allocations, __libc_realloc(old, size); }
void* aligned_alloc(size_t alignment, size_t size) {
  return ++allocations, __libc_memalign(alignment, size);
}

// Only the progress thread calls it here.
int epoll_wait(int fd, epoll_event* events, int count, int timeout) {
  if (progress_thread_seen.exchange(true)) progress_thread_awake.unlock();
  const int result = epoll_pwait(fd, events, count, timeout, nullptr);
  progress_thread_awake.lock();
  return result;
}
}
#pragma GCC visibility pop

namespace fabtest {
namespace {

// Two endpoints on one thread, so that nothing here needs to yield or to allocate.
class Traffic {
 public:
  // Messages both expected and not, a write, a read and an atomic.
  void round(size_t size) {
    const Remote at = region_.remote();
    const uint64_t tag = ++rounds_;
    post([&] {
      return fi_trecv(right_, in_.data(), size, nullptr, FI_ADDR_UNSPEC, tag, 0, nullptr);
    });
    for (const uint64_t each : {~tag, tag}) {
      post([&] { return fi_tsend(left_, out_.data(), size, nullptr, to_, each, nullptr); });
    }
    complete(right_, 1);
    post([&] {
      return fi_trecv(right_, in_.data(), size, nullptr, FI_ADDR_UNSPEC, ~tag, 0, nullptr);
    });
    complete(right_, 1);
    post(
        [&] { return fi_write(left_, out_.data(), size, nullptr, to_, at.addr, at.key, nullptr); });
    post([&] { return fi_read(left_, in_.data(), size, nullptr, to_, at.addr, at.key, nullptr); });
    post([&] {
      return fi_fetch_atomic(left_, &tag, 1, nullptr, &fetched_, nullptr, to_, at.addr, at.key,
                             FI_UINT64, FI_SUM, nullptr);
    });
    complete(left_, 5);
  }

  void rounds(int count, std::initializer_list<size_t> sizes) {
    while (count-- > 0) {
      for (const size_t size : sizes) round(size);
    }
  }

 private:
  template <class Condition>
  void spin_until(Condition done) {
    const auto deadline = Clock::now() + scaled(kPatience);
    for (; !done(); progress()) {
      if (Clock::now() > deadline) throw Failure("the traffic stalled");
    }
  }
  template <class Call>
  void post(Call call) {
    spin_until([&] { return call() == 0; });
  }
  void complete(const Endpoint& endpoint, int count) {
    fi_cq_tagged_entry entry;
    while (count-- > 0) spin_until([&] { return fi_cq_read(endpoint.cq, &entry, 1) == 1; });
  }

  Endpoint left_;
  Endpoint right_;
  fi_addr_t to_ = left_.av.insert(right_.name());
  Bytes out_ = Bytes(300'000);
  Bytes in_ = out_;
  Region region_{right_.domain, out_.size()};
  uint64_t rounds_ = 0;
  uint64_t fetched_ = 0;
};

// Counts the system calls of the thread that makes it, for the rest of that thread's life: a
// seccomp filter reports each to a second thread, which lets it through.
class SystemCallCounter {
 public:
  SystemCallCounter() {
    sock_filter report_all = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
    sock_fprog program{1, &report_all};
    std::thread([] { supervise(); }).detach();
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    listener_ = static_cast<int>(
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program));
    if (listener_ < 0) throw Skip("the kernel offers no seccomp listener");
  }

  template <class Work>
  uint64_t during(Work work) const {
    const uint64_t before = count_;
    work();
    return count_ - before;
  }
  // A thread that another has preempted looks whether it should give up its core, and may do so.
  // How often depends on the machine's load alone.
  template <class Work>
  uint64_t beside_yielding_during(Work work) const {
    const uint64_t before = for_yielding_;
    const uint64_t all = during(work);
    return all - (for_yielding_ - before);
  }

 private:
  static void supervise() {
    while (listener_ == 0) usleep(100);
    for (seccomp_notif call{}; ioctl(listener_, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0; call = {}) {
      count_ += call.data.nr != SYS_clock_gettime;  // a call only where the vDSO cannot serve it
      for_yielding_ += call.data.nr == SYS_getrusage || call.data.nr == SYS_sched_yield;
      seccomp_notif_resp reply{.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
      ioctl(listener_, SECCOMP_IOCTL_NOTIF_SEND, &reply);
    }
  }

  static inline std::atomic<int> listener_;
  static inline std::atomic<uint64_t> count_;
  static inline std::atomic<uint64_t> for_yielding_;
};

// Whenever the progress thread takes a context's lock, it can cost the application's thread a few
// system calls. On a loaded machine those are as many as a fault would add, so we keep it asleep.
std::unique_lock<std::mutex> hold_progress_thread() {
  idle_until("the progress thread", [] { return progress_thread_seen.load(); });
  return std::unique_lock(progress_thread_awake);
}

TEST(Overhead, TheSteadyStateAllocatesNothing) {
  run_alone([] {
    const uint64_t at_start = allocations;
    Traffic traffic;
    ASSERT_GT(allocations, at_start);
    // Pools grow to the traffic's high-water mark, which depends on timing; then they must rest.
    wait_until("200 rounds without an allocation", [&] {
      const uint64_t before = allocations;
      traffic.rounds(200, {8, 3000, 30'000, 300'000});
      return allocations == before;
    });
    // A pool may still grow now and then, and a peer asks ever more rarely to map the region. But
    // an allocation in one of a few thousand transfers would show in nearly every stretch.
    constexpr int kStretches = 12;
    int allocating = 0;
    for (int stretch = 0; stretch < kStretches; ++stretch) {
      const uint64_t before = allocations;
      traffic.rounds(100, {8, 3000, 30'000, 300'000});
      traffic.rounds(1600, {8});
      allocating += allocations != before;
    }
    EXPECT_LT(allocating, kStretches / 2) << "stretches of 10,000 transfers have allocated";
  });
}

TEST(Overhead, SmallTransfersOverSharedMemoryMakeNoSystemCall) {
  if (!target().has_shm()) GTEST_SKIP();
  run_alone([] {
    Traffic traffic;
    traffic.rounds(2000, {8, 3000});
    const SystemCallCounter calls;
    ASSERT_EQ(calls.during([] { getppid(); }), 1U);
    // Beside the progress thread, only some stretches can be expected to be free of calls.
    wait_until("6,000 transfers without a system call", [&] {
      return calls.during([&] { traffic.rounds(600, {8, 3000}); }) == 0;
    });

    const auto asleep = hold_progress_thread();
    // The thread may have left a doorbell armed, or the network to be polled for 2 ms more.
    for (int settling = 0; settling < 3; ++settling) {
      std::this_thread::sleep_for(5ms);
      traffic.rounds(600, {8, 3000});
    }
    // The only calls left are requests to map the region, whose intervals grow eightfold.
    const uint64_t count = calls.beside_yielding_during([&] { traffic.rounds(20'000, {8, 3000}); });
    EXPECT_LE(count, 2U) << "system calls in 200,000 transfers";
  });
}

TEST(Overhead, RegistrationMakesNoSystemCall) {
  if (!target().on_loopback()) GTEST_SKIP();
  run_alone([] {
    Endpoint endpoint;
    const auto register_one = [&] { const Region region(endpoint.domain, 64); };
    register_one();
    const auto asleep = hold_progress_thread();
    const auto register_many = [&] {
      for (int i = 0; i < 20'000; ++i) register_one();
    };
    EXPECT_EQ(SystemCallCounter().during(register_many), 0U);
  });
}

}  // namespace
}  // namespace fabtest
