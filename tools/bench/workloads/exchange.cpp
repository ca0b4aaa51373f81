// Messages as a simulation sends them. A ping-pong hides what these show, because its reply carries
// the acknowledgement.
#include "tools/bench/workloads/libraries.hpp"

namespace netshm::tool {
namespace {

/// Both ranks post a receive, send, and wait for both.
template <class Library>
class Exchange final : public Library {
 public:
  Exchange(const Rank& rank, Waiting waiting) : Library(rank, 1, waiting) {}

 private:
  void run_batch(size_t steps) override {
    const auto start = [this] {
      this->receive(0);
      this->send(0);
    };
    timer_.time(steps, start, [this] { this->finish_step(); });
    if (!this->leads()) timer_.forget_turn();
  }

  void forget_turn() override { timer_.forget_turn(); }
  std::vector<double> take_turn_values() override { return timer_.take_turn_values(); }
  std::vector<Figure> take_figures() override { return timer_.take_figures(); }

  StepTimer timer_{1};
};

/// The time of a blocking send, whose receiver has posted its buffer and computes.
class Computing final : public TransferWorkload {
 public:
  explicit Computing(const Rank& rank) : TransferWorkload(rank, 1, Waiting::kSpin) {}

 private:
  static constexpr Seconds kComputation{0.001};

  void run_batch(size_t steps) override {
    for (size_t step = 0; step < steps; ++step) leads() ? time_send() : compute_and_receive();
  }

  void time_send() {
    endpoint_.tell(partner_, 0);
    endpoint_.hear();
    const auto start = Clock::now();
    send(0);
    drain();
    nanoseconds_.push_back(Seconds(Clock::now() - start).count() * 1e9);
  }

  void compute_and_receive() {
    endpoint_.hear();
    endpoint_.tell(partner_, 0);
    receive(0);
    for (const auto end = after(kComputation); Clock::now() < end;) continue;
    finish_step();
  }

  std::vector<Figure> take_figures() override {
    return time_figures(std::exchange(nanoseconds_, {}), 1);
  }

  std::vector<double> nanoseconds_;
};

}  // namespace

std::unique_ptr<Workload> start_exchange(const Rank& rank) {
  return start_on_its_library<Exchange>(rank, Waiting::kSpin);
}

std::unique_ptr<Workload> start_computing(const Rank& rank) {
  return std::make_unique<Computing>(rank);
}

}  // namespace netshm::tool
