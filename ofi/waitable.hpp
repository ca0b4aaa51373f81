#pragma once

#include <atomic>
#include <memory>

#include "ofi/bell.hpp"
#include "ofi/driven_contexts.hpp"
#include "ofi/idle_polls.hpp"
#include "ofi/object.hpp"

namespace netshm {

class AbstractWaitSet;

/// The part of Triggers that counters and queues need: they flag work as due, and start it.
class DueWork {
 public:
  /// The work that waits for one counter.
  struct Alarm {
    Hook hook;
  };

  /// Its counter has reached a threshold. This may be called under any lock.
  virtual void alert(Alarm& alarm) noexcept = 0;
  bool due() const { return due_.load(std::memory_order_relaxed); }
  /// Starts the work that is due. The caller must hold no context's lock.
  virtual void fire() = 0;

 protected:
  ~DueWork() = default;
  std::atomic<bool> due_ = false;
};

/// What completion queues, counters, event queues and wait sets share: a way to sleep, and the
/// contexts that they *drive*, which means that reading the object polls them. Thread-safe.
class Waitable : public Object {
 public:
  /// As DrivenContexts::add and remove.
  void add_context(Context& ctx, const void* binder);
  void remove_context(Context& ctx, const void* binder) { contexts_.remove(ctx, binder); }
  DrivenContexts& contexts() { return contexts_; }

  void progress() {
    contexts_.progress();
    fire_triggers();
  }
  /// Starts the triggered work that is due.
  virtual void fire_triggers() {
    if (triggers_ && triggers_->due()) [[unlikely]]
      triggers_->fire();
  }
  /// What must be polled and armed for a sleep on this object: its wait set, if it has one. Or else
  /// the descriptors of the other members would stay readable.
  Waitable& polled();

  bool inherited() const override {
    return Object::inherited() || (wait_ && wait_->is_inherited());
  }

  void notify() {
    if (has_had_hearers_.load(std::memory_order_relaxed)) return bell_.notify();
    if (wait_) wait_->notify();
  }
  /// For a set that it joins.
  void add_hearer(Bell::Hearer& hearer);
  void remove_hearer(Bell::Hearer& hearer) { bell_.hearers.remove(hearer); }
  DueWork* triggers_if_any() const { return triggers_; }

  /// Whether there is something to read, or a count has changed. A change is reported once to
  /// fi_wait or fi_trywait, and once to fi_poll.
  enum class Asker { wait, poll };
  virtual bool has_news(Asker asker) = 0;

  /// Null for FI_WAIT_NONE.
  WaitObject* wait_object() const { return wait_.get(); }
  /// Calls Context::arm for each context. Returns when to poll at the latest.
  Time arm_contexts();
  /// FI_GETWAIT and FI_GETWAITOBJ.
  int control(int command, void* argument) override;

 protected:
  Waitable(Object* parent, const fi_wait_obj& kind, fid_wait* set, DueWork* triggers);
  ~Waitable() override;
  /// A derived class joins at the end of its constructor and leaves in its destructor, since
  /// another thread may call has_news() through the wait set at any time in between.
  void join_wait_set();
  void leave_wait_set();

  /// Changes that do not come through notify() must go there from now on.
  virtual void report_to(Bell& /*bell*/) {}
  /// Event queues and wait sets belong to no domain, and must not call this.
  DueWork& triggers() const { return *triggers_; }

  /// An application's call is about to return with nothing. The caller holds no lock.
  [[gnu::always_inline]] void polled_in_vain() {
    idle_polls_.note([this] { return contexts_.activity(); });
  }

  void require_wait_object() const;
  /// Polls and sleeps until `done`. Returns false after `timeout` milliseconds. Without a wait
  /// object it spins, because applications wait on such counters although fi_cntr(3) forbids that.
  bool wait_until(int timeout, BlockingCall::OnSignal on_signal, const std::function<bool()>& done);

 private:
  static std::shared_ptr<WaitObject> wait_object_for(const fi_wait_obj& kind,
                                                     const AbstractWaitSet* set);

  Use<AbstractWaitSet> set_;
  std::shared_ptr<WaitObject> wait_;  // the members of a wait set share the set's
  DrivenContexts contexts_;
  DueWork* triggers_;
  IdlePolls idle_polls_;
  Bell bell_;
  std::atomic<bool> has_had_hearers_ = false;
};

/// A wait set, as its members know it.
class AbstractWaitSet : public Fid<fid_wait, Waitable> {
 public:
  virtual void add(Waitable& member) = 0;
  virtual void remove(Waitable& member) = 0;

 protected:
  using Fid::Fid;
};

}  // namespace netshm
