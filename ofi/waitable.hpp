#pragma once

#include <atomic>
#include <memory>

#include "core/base/observers.hpp"
#include "ofi/idle_polls.hpp"
#include "ofi/object.hpp"
#include "ofi/wait_object.hpp"

namespace netshm {

class Context;
class WaitSet;

/// The part of Triggers that counters and queues need: they flag work as due, and start it.
class DueWork {
 public:
  /// A counter has reached a threshold. This may be called under any lock.
  virtual void alert() noexcept = 0;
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
  /// A context is driven until every `binder` that added it has removed it. The context must have
  /// started, and must not be locked. If adding throws, nothing has changed.
  void add_context(Context& ctx, const void* binder);
  void remove_context(Context& ctx, const void* binder);
  virtual void progress();
  /// Changes whenever one of the contexts sends or receives anything.
  virtual uint64_t activity();

  void notify() {
    if (wait_) wait_->notify();
  }
  /// Whether there is something to read, or a count has changed. A change is reported once to
  /// fi_wait or fi_trywait, and once to fi_poll.
  enum class Asker { wait, poll };
  virtual bool has_news(Asker asker) = 0;

  /// Null for FI_WAIT_NONE.
  WaitObject* wait_object() const { return wait_.get(); }
  /// Calls Context::arm for each context. Returns when to poll at the latest.
  virtual Time arm_contexts(bool wakes_for_room);
  /// FI_GETWAIT and FI_GETWAITOBJ.
  int control(int command, void* argument) override;

 protected:
  Waitable(Object* parent, const fi_wait_obj& kind, fid_wait* set, DueWork* triggers);
  ~Waitable() override;
  /// A derived class joins at the end of its constructor and leaves in its destructor, since
  /// another thread may call has_news() through the wait set at any time in between.
  void join_wait_set();
  void leave_wait_set();

  Observers<Context>& contexts() { return contexts_; }
  /// Event queues and wait sets belong to no domain, and must not call this.
  DueWork& triggers() const { return *triggers_; }

  /// An application's call is about to return with nothing. The caller holds no lock.
  [[gnu::always_inline]] void polled_in_vain() {
    idle_polls_.note([this] { return activity(); });
  }

  void require_wait_object() const;
  /// Polls and sleeps until `done`. Returns false after `timeout` milliseconds. Without a wait
  /// object it spins, because applications wait on such counters although fi_cntr(3) forbids that.
  bool wait_until(int timeout, BlockingCall::OnSignal on_signal, const std::function<bool()>& done);

 private:
  struct Binding {
    Context* ctx;
    const void* binder;
    bool operator==(const Binding&) const = default;
  };

  bool drives(const Context& ctx) const;
  void start_driving(Context& ctx);
  void stop_driving(Context& ctx, size_t added);

  Observers<Context> contexts_;
  DueWork* triggers_;
  IdlePolls idle_polls_;
  std::shared_ptr<WaitObject> wait_;  // the members of a wait set share the set's
  Use<WaitSet> set_;
  std::mutex binding_mutex_;
  std::vector<Binding> bindings_;
};

/// fi_poll(3): one wait object for several waitables. Waiting on any of them polls them all.
class WaitSet final : public Fid<fid_wait, Waitable> {
 public:
  WaitSet(Object& fabric, const fi_wait_attr& attr);

  Observers<Waitable>& members() { return members_; }
  void progress() override;
  uint64_t activity() override;
  Time arm_contexts(bool wakes_for_room) override;
  bool has_news(Asker asker) override;

 private:
  int wait(int timeout);

  static fi_ops_wait wait_ops;

  Observers<Waitable> members_;
};

}  // namespace netshm
