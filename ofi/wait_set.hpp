#pragma once

#include "ofi/member_set.hpp"

namespace netshm {

/// fi_poll(3): one wait object for several waitables. Waiting on any of them polls them all.
class WaitSet final : public AbstractWaitSet {
 public:
  WaitSet(Object& fabric, const fi_wait_attr& attr);

  void add(Waitable& member) override { members_.add(member, nullptr); }
  void remove(Waitable& member) override { members_.remove(member); }
  void fire_triggers() override { members_.fire_triggers(); }
  bool has_news(Asker /*asker*/) override {
    return members_.collect(SIZE_MAX, [](const struct fid*) {}) > 0;
  }

 private:
  int wait(int timeout);

  static fi_ops_wait wait_ops;

  MemberSet members_{contexts(), Asker::wait};
};

}  // namespace netshm
