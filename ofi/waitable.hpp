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

/// Triggered work, as the counters that it waits for and the readers that start it see it.
class DueWork {
 public:
  /// A counter has reached a threshold. This may be called under any lock.
  virtual void alert() noexcept = 0;
  bool due() const { return due_.load(std::memory_order_relaxed); }
  /// Starts what is due. No context may be locked.
  virtual void fire() = 0;

 protected:
  ~DueWork() = default;
  std::atomic<bool> due_ = false;
};

/// What completion queues, counters and event queues share: the contexts that reading them drives,
/// and a way to sleep. Thread-safe.
class Waitable {
 public:
  /// A context is driven until all its `binder`s have removed it. It must have started, and not
  /// be locked. If adding throws, it has done nothing.
  void add_context(Context& ctx, const void* binder);
  void remove_context(Context& ctx, const void* binder);
  virtual void progress();
  /// Changes whenever one of the contexts sends or receives anything.
  virtual uint64_t activity();

  void notify() {
    if (wait_) wait_->notify();
  }
  /// Each asks on its own account: whether there is something to read, or a count has moved.
  enum class Asker { wait, poll };
  virtual bool has_news(Asker asker) = 0;

  /// Null for FI_WAIT_NONE.
  WaitObject* wait_object() const { return wait_; }
  /// As Context::arm. Returns when to poll at the latest.
  virtual Time arm_contexts(bool wakes_for_room);

 protected:
  Waitable(const fi_wait_obj& kind, fid_wait* set, DueWork* triggers);
  ~Waitable();
  /// Have the wait set include this, once it is whole; and no longer, before it is torn down.
  void join_wait_set();
  void leave_wait_set();

  Observers<Context>& contexts() { return contexts_; }
  /// Only of a domain's objects.
  DueWork& triggers() const { return *triggers_; }

  /// An application's call is about to return with nothing. The caller holds no lock.
  [[gnu::always_inline]] void polled_in_vain() {
    idle_polls_.note([this] { return activity(); });
  }

  /// FI_GETWAIT and FI_GETWAITOBJ.
  int control_wait(int command, void* argument);
  void require_wait_object() const;
  /// Makes progress and sleeps until `done`. Returns false after `timeout` milliseconds. It polls
  /// if there is no wait object: applications do wait on such counters, though fi_cntr(3) forbids
  /// it.
  bool wait_until(int timeout, BlockingCall::OnSignal on_signal, const std::function<bool()>& done);

 private:
  struct Binding {
    Context* ctx;
    const void* binder;
    bool operator==(const Binding&) const = default;
  };

  bool drives(const Context& ctx) const;
  void start_driving(Context& ctx);
  void stop_driving(Context& ctx, size_t transports);

  Observers<Context> contexts_;
  DueWork* triggers_;
  IdlePolls idle_polls_;
  WaitObject* wait_ = nullptr;
  std::unique_ptr<WaitObject> own_wait_;
  Use<WaitSet> set_;
  std::mutex binding_mutex_;
  std::vector<Binding> bindings_;
};

/// fi_poll(3): one wait object for several waitables, each of which then drives them all.
class WaitSet final : public Fid<fid_wait>, public Waitable {
 public:
  WaitSet(Object& fabric, const fi_wait_attr& attr);

  Observers<Waitable>& members() { return members_; }
  void progress() override;
  uint64_t activity() override;
  Time arm_contexts(bool wakes_for_room) override;
  bool has_news(Asker asker) override;
  int control(int command, void* argument) override { return control_wait(command, argument); }

 private:
  int wait(int timeout);

  static fi_ops_wait wait_ops;

  Use<Object> fabric_;
  Observers<Waitable> members_;
};

}  // namespace netshm
