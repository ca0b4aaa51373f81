// A window of operations at a time. The next starts when the whole window has arrived.
#include <algorithm>

#include "tools/bench/workloads/transfer.hpp"

namespace netshm::tool {
namespace {

class Stream final : public TransferWorkload {
 public:
  Stream(const Rank& rank, bool bandwidth_first)
      : TransferWorkload(rank, rank.parameters.window, Waiting::kSpin),
        bandwidth_first_(bandwidth_first) {}

 private:
  void run_batch(size_t steps) override {
    const auto start = Clock::now();
    if (operation_ == Operation::kTagged) {
      leads() ? send_windows(steps) : receive_windows(steps);
    } else if (leads()) {
      access_windows(steps);
    }
    elapsed_ += Clock::now() - start;
    operations_ += steps * window_;
  }

  void send_windows(size_t steps) {
    for (size_t step = 0; step < steps; ++step) {
      for (size_t slot = 0; slot < window_; ++slot) send(slot);
      endpoint_.hear();
    }
  }

  void receive_windows(size_t steps) {
    for (size_t step = 0; step < steps; ++step) {
      for (size_t slot = 0; slot < window_; ++slot) receive(slot);
      finish_step();
      endpoint_.tell(partner_, 0);
    }
  }

  void access_windows(size_t steps) {
    for (size_t step = 0; step < steps; ++step) {
      for (size_t slot = 0; slot < window_; ++slot) access(slot);
      finish_step();
    }
  }

  std::vector<Figure> take_figures() override {
    const double rate = static_cast<double>(std::exchange(operations_, 0)) /
                        std::exchange(elapsed_, Seconds()).count();
    std::vector<Figure> figures{{"rate", rate / 1e6, "M/s"},
                                {"bandwidth", rate * static_cast<double>(size_) / 1e9, "GB/s"}};
    if (bandwidth_first_) std::reverse(figures.begin(), figures.end());
    return figures;
  }

  bool bandwidth_first_;
  Seconds elapsed_{};
  size_t operations_ = 0;
};

}  // namespace

std::unique_ptr<Workload> start_rate(const Rank& rank) {
  return std::make_unique<Stream>(rank, false);
}

std::unique_ptr<Workload> start_bandwidth(const Rank& rank) {
  return std::make_unique<Stream>(rank, true);
}

}  // namespace netshm::tool
