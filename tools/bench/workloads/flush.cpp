// A burst whose sender then computes, and so leaves what was held for coalescing to the provider.
#include "tools/bench/workloads/transfer.hpp"

namespace netshm::tool {
namespace {

constexpr Seconds kComputation(0.005);

class Flush final : public TransferWorkload {
 public:
  explicit Flush(const Rank& rank)
      : TransferWorkload(rank, rank.parameters.window, Waiting::kSpin) {}

 private:
  void run_batch(size_t steps) override {
    for (size_t step = 0; step < steps; ++step) leads() ? await_burst() : send_and_compute();
  }

  void await_burst() {
    endpoint_.hear();
    for (size_t slot = 0; slot < window_; ++slot) receive(slot);
    const auto start = Clock::now();
    endpoint_.tell(partner_, 0);  // it also waits for the receives
    nanoseconds_.push_back(Seconds(Clock::now() - start).count() * 1e9);
  }

  void send_and_compute() {
    endpoint_.tell(partner_, 0);
    endpoint_.hear();
    for (size_t slot = 0; slot < window_; ++slot) send(slot);
    for (const auto end = after(kComputation); Clock::now() < end;) continue;
    endpoint_.drain();
  }

  std::vector<Figure> take_figures() override {
    return time_figures(std::exchange(nanoseconds_, {}), 1);
  }

  std::vector<double> nanoseconds_;
};

}  // namespace

std::unique_ptr<Workload> start_flush(const Rank& rank) { return std::make_unique<Flush>(rank); }

}  // namespace netshm::tool
