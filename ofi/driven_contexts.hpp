#pragma once

#include <mutex>
#include <unordered_map>
#include <vector>

#include "engine/context.hpp"
#include "ofi/wait_object.hpp"

namespace netshm {

/// The contexts that reading one object polls. Thread-safe; the caller must hold no context's lock.
///
/// Those that are idle must not slow the others. So one that has been silent for 2 ms falls
/// *dormant*, unless it is the last that has had traffic: it is neither polled nor armed, and the
/// progress thread watches it, until it has work again.
class DrivenContexts {
 public:
  /// `wait` gets the descriptors of the contexts that are awake. It may be null.
  explicit DrivenContexts(WaitObject* wait) : wait_(wait) {}

  /// A context is driven until every `binder` that added it has removed it. The context must have
  /// started. If adding throws, nothing has changed.
  void add(Context& ctx, const void* binder);
  void remove(Context& ctx, const void* binder);

  /// A wait set or a poll set drives all contexts of its members, now and later.
  void add_follower(DrivenContexts& follower);
  void remove_follower(DrivenContexts& follower);

  template <class Visit>
  [[gnu::always_inline]] void for_each_awake(Visit&& visit) {
    const Lock::Guard guard(lock_);
    if (chores_.load(std::memory_order_relaxed) != 0) [[unlikely]]
      do_chores();
    for (const Awake& each : awake_) visit(*each.ctx);
  }
  void progress() {
    for_each_awake([](Context& ctx) { ctx.progress(); });
  }
  /// Changes whenever one of the contexts sends or receives anything.
  uint64_t activity();
  /// Calls Context::arm. Returns when to poll at the latest.
  Time arm(bool ignores_deadline);

  /// The dormant ones too.
  template <class Visit>
  void for_each(Visit&& visit) {
    const Lock::Guard guard(lock_);
    for (const auto& [ctx, member] : members_) visit(*ctx);
  }

 private:
  struct Member final : ProgressHandler::Waker {
    Member(DrivenContexts& its_owner, Context& its_context) : owner(its_owner), ctx(its_context) {}
    void on_awake() noexcept override;

    DrivenContexts& owner;
    Context& ctx;
    std::vector<const void*> binders;
    Hook woken_hook;
  };
  struct Awake {
    Context* ctx;
    Member* member;
    uint64_t activity = 0;
    unsigned silent_reviews = 0;
  };
  static constexpr uint8_t kSeveralAwake = 1;
  static constexpr uint8_t kSomeWoken = 2;

  void start_driving(Context& ctx, const void* binder);
  void stop_driving(Context& ctx);
  void admit(Member& member);
  void dismiss(std::vector<Awake>::iterator place);
  void do_chores();
  void admit_woken();
  void review();

  Lock lock_;  // guards the next three; `members_` changes only under `binding_mutex_` too
  std::vector<Awake> awake_;
  std::unordered_map<Context*, Member> members_;
  size_t polls_since_look_ = 0;
  std::atomic<uint8_t> chores_ = 0;
  Time review_at_;
  WaitObject* const wait_;

  std::mutex binding_mutex_;  // taken before a follower's
  std::vector<DrivenContexts*> followers_;

  std::mutex woken_mutex_;  // inside a context's lock
  List<Member, &Member::woken_hook> woken_;
};

}  // namespace netshm
