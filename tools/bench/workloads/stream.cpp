// A window of operations at a time. The next starts when the whole window has arrived.
#include "tools/bench/workloads/libraries.hpp"

namespace netshm::tool {
namespace {

template <class Library>
class Stream final : public Library {
 public:
  Stream(const Rank& rank, bool bandwidth_first)
      : Library(rank, rank.parameters.window, Waiting::kSpin), meter_(bandwidth_first) {}

 private:
  using Library::leads, Library::operation_, Library::size_, Library::window_;

  void run_batch(size_t steps) override {
    const auto start = Clock::now();
    if (operation_ == Operation::kTagged) {
      leads() ? send_windows(steps) : receive_windows(steps);
    } else if (leads()) {
      access_windows(steps);
    }
    meter_.add(steps * window_, Clock::now() - start);
  }

  void send_windows(size_t steps) {
    for (size_t step = 0; step < steps; ++step) {
      for (size_t slot = 0; slot < window_; ++slot) this->send(slot);
      this->hear();
    }
  }

  void receive_windows(size_t steps) {
    for (size_t step = 0; step < steps; ++step) {
      for (size_t slot = 0; slot < window_; ++slot) this->receive(slot);
      this->finish_step();
      this->tell(0);
    }
  }

  void access_windows(size_t steps) {
    for (size_t step = 0; step < steps; ++step) {
      for (size_t slot = 0; slot < window_; ++slot) this->access(slot);
      this->finish_step();
    }
  }

  void forget_turn() override { meter_.forget_turn(); }
  std::vector<double> take_turn_values() override { return meter_.take_turn_values(size_); }
  std::vector<Figure> take_figures() override { return meter_.take_figures(size_); }

  StreamMeter meter_;
};

}  // namespace

std::unique_ptr<Workload> start_rate(const Rank& rank) {
  return start_on_its_library<Stream>(rank, false);
}

std::unique_ptr<Workload> start_bandwidth(const Rank& rank) {
  return start_on_its_library<Stream>(rank, true);
}

}  // namespace netshm::tool
