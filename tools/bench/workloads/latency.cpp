// One operation at a time: a tagged ping-pong, or an RMA or atomic operation until it completes.
#include <ctime>

#include "tools/bench/workloads/libraries.hpp"

namespace netshm::tool {
namespace {

template <class Library>
class Latency final : public Library {
 public:
  Latency(const Rank& rank, Waiting waiting)
      : Library(rank, 1, waiting),
        timer_(operation_ == Operation::kTagged ? 2 : 1),
        sleeps_(waiting == Waiting::kSleep) {}

 private:
  using Library::leads, Library::operation_, Library::send, Library::receive, Library::finish_step;

  void run_batch(size_t steps) override {
    const auto finish = [this] { this->finish_step(); };
    if (operation_ != Operation::kTagged) {
      const auto start = [this] { this->access(0); };
      if (leads()) timer_.time_one_sided(steps, start, finish);
    } else if (leads()) {
      // Like the clock, each receive is posted while the message is on its way.
      const auto start = [this] {
        this->send(0);
        this->receive(0);
      };
      timer_.time(steps, start, finish);
    } else {
      for (size_t step = 0; step <= steps; ++step) {
        receive(0);
        finish_step();
        send(0);
      }
      this->drain();
    }
  }

  void forget_turn() override { timer_.forget_turn(); }
  std::vector<double> take_turn_values() override { return timer_.take_turn_values(); }

  std::vector<Figure> take_figures() override {
    auto figures = timer_.take_figures();
    // A provider may spin before it blocks. This shows how much the first rank really slept.
    const Seconds used(static_cast<double>(std::clock() - cpu_start_) / CLOCKS_PER_SEC);
    if (sleeps_) figures.push_back({"cpu", 100 * used / (Clock::now() - start_), "%"});
    cpu_start_ = std::clock();
    start_ = Clock::now();
    return figures;
  }

  StepTimer timer_;
  bool sleeps_;
  std::clock_t cpu_start_ = std::clock();
  Clock::time_point start_ = Clock::now();
};

}  // namespace

std::unique_ptr<Workload> start_latency(const Rank& rank) {
  return start_on_its_library<Latency>(rank, Waiting::kSpin);
}

std::unique_ptr<Workload> start_sleeping(const Rank& rank) {
  return start_on_its_library<Latency>(rank, Waiting::kSleep);
}

}  // namespace netshm::tool
