#pragma once

#include <map>

#include "collectives/envelope.hpp"
#include "core/hmem/cuda.hpp"

namespace netshm::collectives {

constexpr size_t kMostOperations = 16384;  // under way in one group

/// Whether this error means that a member has left or is out of reach, so that no later operation
/// can succeed. Any other ends one operation alone.
inline bool ends_group(int error) {
  return error != FI_EINVAL && error != FI_ENOMEM && error != hmem::kCopyFailed;
}

/// An operation that has failed without ending its group.
struct LoneFailure {
  uint64_t operation;
  int error;
};

/// The operations of a group that have failed, here or at another member.
class Failures {
 public:
  /// Returns false if the failure was known already.
  bool record(uint64_t operation, const Blame& blame) noexcept {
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
  /// Why the operation has failed, if it has. It need not have started here.
  std::optional<Blame> verdict_on(uint64_t operation) const {
    if (operation >= ended_at_) return end_;
    const auto found = alone_.find(operation);
    return found == alone_.end() ? std::nullopt : std::optional(found->second);
  }
  bool has_ended_by(uint64_t operation) const { return operation >= ended_at_; }
  std::optional<LoneFailure> last_lone() const {
    if (alone_.empty()) return {};
    return LoneFailure{alone_.rbegin()->first, alone_.rbegin()->second.error};
  }

 private:
  /// The oldest failure is forgotten to make room. An operation that starts later and waits in vain
  /// learns of the failure by its inquiry.
  static constexpr size_t kRemembered = 2 * kMostOperations;

  std::map<uint64_t, Blame> alone_;
  uint64_t ended_at_ = UINT64_MAX;  // the first of the operations that all fail with `end_`
  Blame end_{};
};

}  // namespace netshm::collectives
