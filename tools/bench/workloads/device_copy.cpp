// A bare copy within one GPU: the ceiling of a transfer between two processes that share it.
#include "tools/bench/workload.hpp"
#include "tools/support/gpu.hpp"

namespace netshm::tool {
namespace {

class BareDeviceCopy final : public Workload {
 public:
  explicit BareDeviceCopy(const Parameters& parameters)
      : duration_(parameters.duration), from_(parameters.max_size), to_(parameters.max_size) {}

  Sample run(size_t size) override {
    to_.copy_from(from_, size);
    const auto start = Clock::now();
    double bytes = 0;
    Seconds elapsed{};
    do {
      to_.copy_from(from_, size);
      bytes += static_cast<double>(size);
      elapsed = Clock::now() - start;
    } while (elapsed < duration_);
    return {.figures = {{"bandwidth", bytes / elapsed.count() / 1e9, "GB/s"}}};
  }

 private:
  const Seconds duration_;
  const GpuMemory from_, to_;
};

}  // namespace

std::unique_ptr<Workload> start_device_copy(const Rank& rank) {
  return std::make_unique<BareDeviceCopy>(rank.parameters);
}

}  // namespace netshm::tool
