#pragma once

#include "collectives/failures.hpp"

namespace netshm::collectives {

/// What stays of a group that was closed after a failure, or with operations under way. The other
/// members may go on calling, so it tells them that this is in vain, and throws away what they
/// still send. Needs the context's lock, also to be destroyed.
class ClosedGroup final : Listener, Task {
 public:
  /// With a `notice`, all members but its culprit are told.
  ClosedGroup(uint64_t id, Mailbox mailbox, const std::optional<Notice>& notice);
  ClosedGroup(const ClosedGroup&) = delete;
  ClosedGroup& operator=(const ClosedGroup&) = delete;
  ~ClosedGroup();

  uint64_t id() const { return id_; }
  Context& ctx() const { return mailbox_.ctx(); }

 private:
  void completed(void* context, int error, size_t size, uint64_t data) override;
  void run() override;

  const uint64_t id_;
  Mailbox mailbox_;
  const Notice notice_;
  std::vector<Rank> untold_;
  bool discarding_ = false;  // whether a receive waits
};

}  // namespace netshm::collectives
