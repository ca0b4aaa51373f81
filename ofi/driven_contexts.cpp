#include "ofi/driven_contexts.hpp"

namespace netshm {
namespace {

// Silence is counted in reviews, so time in which the application computes hardly counts.
constexpr Duration kReviewPeriod = 1ms;
constexpr unsigned kSilentReviews = 2;
constexpr size_t kPollsPerLook = 32;  // at the clock; of any of the contexts

std::vector<int> descriptors_of(const Context& ctx) {
  std::vector<int> all;
  for (const Transport* each : ctx.transports()) {
    for (const int fd : each->wait_fds()) all.push_back(fd);
  }
  return all;
}

}  // namespace

// Joining and leaving.

void DrivenContexts::add(Context& ctx, const void* binder) {
  const std::lock_guard guard(binding_mutex_);
  if (const auto known = members_.find(&ctx); known != members_.end()) {
    std::vector<const void*>& binders = known->second.binders;
    if (std::ranges::count(binders, binder) == 0) binders.push_back(binder);
    return;
  }
  try {
    start_driving(ctx, binder);
  } catch (const std::exception&) {
    stop_driving(ctx);
    throw;
  }
}

void DrivenContexts::start_driving(Context& ctx, const void* binder) {
  {
    const Lock::Guard guard(lock_);
    Member& member = members_.try_emplace(&ctx, *this, ctx).first->second;
    member.binders.push_back(binder);
    admit(member);
  }
  if (wait_) wait_->notify();  // a thread that sleeps already must wake up to arm this context
  for (DrivenContexts* follower : followers_) follower->add(ctx, this);
}

void DrivenContexts::remove(Context& ctx, const void* binder) {
  const std::lock_guard guard(binding_mutex_);
  const auto known = members_.find(&ctx);
  if (known == members_.end()) return;
  std::erase(known->second.binders, binder);
  if (known->second.binders.empty()) stop_driving(ctx);
}

void DrivenContexts::stop_driving(Context& ctx) {
  for (DrivenContexts* follower : followers_) follower->remove(ctx, this);
  const Lock::Guard guard(lock_);
  const auto known = members_.find(&ctx);
  if (known == members_.end()) return;
  if (const auto place = std::ranges::find(awake_, &ctx, &Awake::ctx); place != awake_.end()) {
    dismiss(place);
  } else {
    const Lock::Guard context_guard(ctx.lock());
    const std::lock_guard woken_guard(woken_mutex_);
    known->second.dormant_hook.unlink();
    known->second.woken_hook.unlink();
  }
  members_.erase(known);
}

void DrivenContexts::add_follower(DrivenContexts& follower) {
  const std::lock_guard guard(binding_mutex_);
  try {
    for (const auto& [ctx, member] : members_) follower.add(*ctx, this);
    followers_.push_back(&follower);
  } catch (const std::exception&) {
    for (const auto& [ctx, member] : members_) follower.remove(*ctx, this);
    throw;
  }
}

void DrivenContexts::remove_follower(DrivenContexts& follower) {
  const std::lock_guard guard(binding_mutex_);
  std::erase(followers_, &follower);
  for (const auto& [ctx, member] : members_) follower.remove(*ctx, this);
}

// Polling.

uint64_t DrivenContexts::activity() {
  uint64_t sum = 0;
  for_each_awake([&](const Context& ctx) { sum += ctx.activity(); });
  return sum;
}

Time DrivenContexts::arm(bool ignores_deadline) {
  // Either we see a context that has just woken, or its notify() sees that the sleeper is armed.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  Time limit = kNever;
  for_each_awake([&](Context& ctx) { limit = std::min(limit, ctx.arm(ignores_deadline)); });
  return limit;
}

// Falling dormant, and waking. All but on_awake() need `lock_`.

/// If it throws, it has done nothing.
void DrivenContexts::admit(Member& member) {
  awake_.push_back({&member.ctx, &member});
  try {
    if (wait_) wait_->add_sources(&member.ctx, descriptors_of(member.ctx));
  } catch (const std::exception&) {
    awake_.pop_back();
    throw;
  }
  if (awake_.size() == 2) chores_ |= kSeveralAwake;
}

void DrivenContexts::dismiss(std::vector<Awake>::iterator place) {
  if (wait_) wait_->remove_sources(place->ctx);
  *place = awake_.back();
  awake_.pop_back();
  if (awake_.size() == 1) chores_ &= ~kSeveralAwake;
}

void DrivenContexts::Member::on_awake() noexcept {
  {
    const std::lock_guard guard(owner.woken_mutex_);
    owner.woken_.push_back(*this);
    owner.chores_ |= kSomeWoken;
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);  // see arm()
  if (owner.wait_) owner.wait_->notify();
}

void DrivenContexts::do_chores() {
  if (chores_ & kSomeWoken) admit_woken();
  polls_since_look_ += awake_.size();
  if (polls_since_look_ < kPollsPerLook) return;
  polls_since_look_ = 0;
  if (const Time now = Clock::now(); now >= review_at_) {
    review();
    review_at_ = now + kReviewPeriod;
  }
}

void DrivenContexts::admit_woken() {
  const std::lock_guard guard(woken_mutex_);
  for (; !woken_.empty(); woken_.pop_front()) admit(woken_.front());
  chores_ &= ~kSomeWoken;
}

void DrivenContexts::review() {
  if (awake_.empty()) return;
  for (Awake& each : awake_) {
    const uint64_t activity = each.ctx->activity();
    each.silent_reviews =
        std::exchange(each.activity, activity) == activity ? each.silent_reviews + 1 : 0;
  }
  const Context* latest = std::ranges::min(awake_, {}, &Awake::silent_reviews).ctx;
  for (size_t i = awake_.size(); i-- > 0;) {
    const Awake& each = awake_[i];
    if (each.ctx != latest && each.silent_reviews >= kSilentReviews &&
        each.ctx->fall_dormant(*each.member))
      dismiss(awake_.begin() + static_cast<ptrdiff_t>(i));
  }
}

}  // namespace netshm
