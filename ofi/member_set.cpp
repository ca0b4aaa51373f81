#include "ofi/member_set.hpp"

namespace netshm {

bool MemberSet::add(Waitable& waitable, const fid* label) {
  const Lock::Guard guard(lock_);
  const auto [place, is_new] = members_.try_emplace(&waitable, *this, waitable, label);
  if (!is_new) return false;
  Member& member = place->second;
  try {
    users_of_triggers_.try_emplace(waitable.triggers_if_any());
    waitable.add_hearer(member);
    waitable.contexts().add_follower(contexts_);
  } catch (const std::exception&) {
    drop(member);
    throw;
  }
  ++users_of_triggers_[waitable.triggers_if_any()];
  member.on_change();
  return true;
}

bool MemberSet::remove(Waitable& waitable) {
  const Lock::Guard guard(lock_);
  const auto place = members_.find(&waitable);
  if (place == members_.end()) return false;
  waitable.contexts().remove_follower(contexts_);
  --users_of_triggers_[waitable.triggers_if_any()];
  drop(place->second);
  return true;
}

void MemberSet::drop(Member& member) {
  Waitable& waitable = member.waitable;
  waitable.remove_hearer(member);
  std::erase_if(users_of_triggers_, [](const auto& each) { return each.second == 0; });
  const std::lock_guard guard(changed_mutex_);
  changed_count_ -= member.hook.is_linked();
  members_.erase(&waitable);
}

bool MemberSet::empty() {
  const Lock::Guard guard(lock_);
  return members_.empty();
}

void MemberSet::fire_triggers() {
  const Lock::Guard guard(lock_);
  for (const auto& [triggers, users] : users_of_triggers_) {
    if (triggers && triggers->due()) triggers->fire();
  }
}

size_t MemberSet::changed_count() {
  const std::lock_guard guard(changed_mutex_);
  return changed_count_;
}

// No change is missed: the flag is cleared before the member is asked under its lock, and a writer
// reads the flag after its change under that lock.
MemberSet::Member& MemberSet::take_changed() {
  const std::lock_guard guard(changed_mutex_);
  Member& member = changed_.front();
  changed_.pop_front();
  --changed_count_;
  member.is_changed = false;
  return member;
}

void MemberSet::Member::on_change() noexcept {
  if (is_changed) return;
  const std::lock_guard guard(set.changed_mutex_);
  if (is_changed.exchange(true)) return;
  set.changed_.push_back(*this);
  ++set.changed_count_;
}

}  // namespace netshm
