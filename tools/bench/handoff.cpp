#include "tools/bench/handoff.hpp"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <new>

#include "tools/bench/sample.hpp"
#include "tools/support/posix.hpp"

namespace netshm::tool {

struct Handoff::Lines {
  struct alignas(128) Line {  // processors fetch lines in pairs
    std::atomic<uint64_t> value;
  };
  std::array<Line, 2> counts;
  Line answer;
};

Handoff::Handoff() {
  void* start =
      mmap(nullptr, sizeof(Lines), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  check_errno(start == MAP_FAILED ? -1 : 0, "mapping a page");
  lines_ = new (start) Lines{};
}

Handoff::~Handoff() { munmap(lines_, sizeof(Lines)); }

void Handoff::announce(size_t index) {
  // Release, and acquire below: the count publishes the answer.
  lines_->counts[index].value.store(count_, std::memory_order_release);
}

bool Handoff::has_followed(size_t index) const {
  return lines_->counts[index ^ 1].value.load(std::memory_order_acquire) >= count_;
}

void Handoff::meet(size_t index, const std::function<void()>& idle) {
  ++count_;
  announce(index);
  while (!has_followed(index)) idle();
}

bool Handoff::agree(size_t index, bool answer, const std::function<void()>& idle) {
  if (index == 0) lines_->answer.value.store(answer, std::memory_order_relaxed);
  meet(index, idle);
  return lines_->answer.value.load(std::memory_order_relaxed) != 0;
}

double Handoff::measure(size_t index) {
  constexpr int kRoundTrips = 16;
  std::vector<double> times(5);  // an interrupt spoils one, but not their median
  for (double& time : times) {
    const auto start = Clock::now();
    for (int i = 0; i < kRoundTrips; ++i) {
      ++count_;
      if (index == 0) announce(index);
      while (!has_followed(index)) continue;
      if (index == 1) announce(index);
    }
    time = Seconds(Clock::now() - start).count() * 1e9 / (2 * kRoundTrips);
  }
  return quantile(times, 0.5);
}

}  // namespace netshm::tool
