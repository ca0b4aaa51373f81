#include "collectives/failures.hpp"

#include "core/hmem/cuda.hpp"

namespace netshm::collectives {

bool ends_group(int error) {
  return error != FI_EINVAL && error != FI_ENOMEM && error != hmem::kCopyFailed;
}

bool Failures::record(uint64_t operation, const Blame& blame) noexcept {
  if (has_ended_by(operation)) return false;
  if (ends_group(blame.error)) {
    ended_at_ = operation;
    end_ = blame;
    return true;
  }
  bool news = true;
  succeeds([&] { news = alone_.emplace(operation, blame).second; });
  if (alone_.size() > kRemembered) alone_.erase(alone_.begin());
  return news;
}

}  // namespace netshm::collectives
