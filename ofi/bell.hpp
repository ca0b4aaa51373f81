#pragma once

#include "core/base/observers.hpp"
#include "ofi/wait_object.hpp"

namespace netshm {

/// Stands before the wait object of a queue or counter that is in a set, and tells the sets of each
/// change too. Thread-safe.
class Bell final : public Wakeable {
 public:
  struct Hearer {
    /// This may be called under any lock.
    virtual void on_change() noexcept = 0;

   protected:
    ~Hearer() = default;
  };

  /// `wait` may be null.
  explicit Bell(WaitObject* wait) : wait_(wait) { armed_ = true; }

  void announce_room() override {
    if (wait_) wait_->announce_room();
  }

  Observers<Hearer> hearers;

 private:
  void wake() override {
    hearers.for_each([](Hearer& each) { each.on_change(); });
    if (wait_) wait_->notify();
  }

  WaitObject* const wait_;
};

}  // namespace netshm
