// The one process that is never disturbed. Its main thread watches the lanes, and what it holds.
#include <iostream>

#include "fabtests/faults/soak/lane.hpp"

namespace fabtest::soak {
namespace {

constexpr std::chrono::milliseconds kSlowCall = 3s;
constexpr size_t kPeriods = 10;

struct Sample {
  Clock::time_point when;
  uint64_t calls;
  uint64_t errors;
  Clock::duration longest_wait;
  size_t resident;
  size_t descriptors;
};

class Caller {
 public:
  Caller(Rank& rank, Stage& stage) : stage_(stage) {
    for (size_t i = 0; i < kPorts; ++i) rank.publish(numbered("port", i), ports_.at(i).name());
    for (size_t server = 0; server < kServers; ++server) {
      const Bytes name = rank.await(numbered("server", server), Meanwhile::kIdle);
      for (Port& port : ports_) port.servers.at(server) = port.av.insert(name);
      idle_until("a server", [&] { return stage.servers.at(server).up(); });
    }
  }

  void run() {
    std::atomic<size_t> running = kLanes;
    std::vector<std::jthread> threads;
    for (Lane& lane : lanes_) {
      threads.emplace_back([&] {
        try {
          lane.run();
        } catch (const Failure& failure) {
          give_up(failure.what());
        }
        --running;
      });
    }
    while (running > 0) {
      watch();
      std::this_thread::sleep_for(50ms);
    }
    threads.clear();
    expect_every_path_used();
    expect_flat();
  }

 private:
  // Threads that sleep without a timeout cannot be joined, so the process just ends.
  [[noreturn]] void give_up(const std::string& why) {
    ADD_FAILURE() << why;
    stage_.stuck = true;
    for (const Port& port : ports_) std::cout << "caller:\n" << port.describe() << std::flush;
    std::this_thread::sleep_for(200ms);  // for the servers to say theirs
    _exit(EXIT_FAILURE);
  }

  void watch() {
    Sample sample{.when = Clock::now(),
                  .resident = resident_bytes(),
                  .descriptors = Holdings::now().descriptors};
    for (size_t id = 0; id < kLanes; ++id) {
      const Clock::duration waited = lanes_.at(id).waited();
      if (waited > scaled(kSlowCall)) give_up(numbered("a call is stuck in lane", id));
      sample.longest_wait = std::max(sample.longest_wait, waited);
      sample.calls += lanes_.at(id).calls();
      sample.errors += lanes_.at(id).errors();
    }
    samples_.push_back(sample);
    // A count may end with its connection, so it is not left to the end.
    for (const Port& port : ports_) {
      const netshm_path_stats net = port.stats().net;
      saw_loss_ = saw_loss_ || net.retransmissions > 0;
      saw_tunnel_ = saw_tunnel_ || net.tcp_only_peers > 0;
    }
  }

  void expect_every_path_used() {
    EXPECT_TRUE(saw_loss_);
    EXPECT_TRUE(saw_tunnel_);
    for (const Port& port : ports_) {
      EXPECT_GT(port.stats().net.rx_bytes, 0U);
      EXPECT_EQ(port.stats().shm.rx_bytes > 0, &port != &ports_[1]);
      EXPECT_EQ(port.stats().pending_sends + port.stats().posted_receives, 0U);
    }
  }

  void expect_flat() {
    std::array<Sample, 2> halves{};
    printf("seconds     calls  errors  longest wait ms  peak resident KiB  peak descriptors\n");
    for (size_t period = 0, next = 0; period < kPeriods; ++period) {
      Sample peak{};
      Sample& half = halves.at(period * 2 / kPeriods);
      for (; next < samples_.size() * (period + 1) / kPeriods; ++next) {
        for (Sample* each : {&peak, &half}) {
          const Sample& sample = samples_[next];
          *each = {sample.when,
                   sample.calls,
                   sample.errors,
                   std::max(each->longest_wait, sample.longest_wait),
                   std::max(each->resident, sample.resident),
                   std::max(each->descriptors, sample.descriptors)};
        }
      }
      printf("%7ld %9lu %7lu %16ld %18zu %17zu\n", (peak.when - samples_[0].when) / 1s, peak.calls,
             peak.errors, peak.longest_wait / 1ms, peak.resident / kKiB, peak.descriptors);
    }
    // A short run is still meeting each state for the first time, and a long one has room for
    // these.
    EXPECT_LE(halves[1].descriptors, halves[0].descriptors + 2 * kPorts);
    if (!kSanitized) {
      EXPECT_LE(halves[1].resident, halves[0].resident + 8 * kMiB);
    }
  }

  Stage& stage_;
  // The second forbids shared memory, so the neighbour is reached on both paths at once.
  std::array<Port, kPorts> ports_{Port({}, Port::Style::kReaper),
                                  Port({.shared_memory = false}, Port::Style::kEventLoop),
                                  Port({}, Port::Style::kSpinFirst)};
  std::array<Lane, kLanes> lanes_{Lane(stage_, 0, ports_[0], {0}), Lane(stage_, 1, ports_[0], {1}),
                                  Lane(stage_, 2, ports_[1], {0}),
                                  Lane(stage_, 3, ports_[2], {0, 1})};
  std::deque<Sample> samples_;
  bool saw_loss_ = false;
  bool saw_tunnel_ = false;
};

}  // namespace

void run_caller(Rank& rank, Stage& stage) { Caller(rank, stage).run(); }

}  // namespace fabtest::soak
