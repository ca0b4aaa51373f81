#include "ofi/poll_set.hpp"

#include <algorithm>

#include "ofi/counter.hpp"
#include "ofi/event_queue.hpp"

namespace netshm {
namespace {

/// The waitable behind a handle, or null.
Waitable* waitable_behind(const fid* handle) {
  if (auto* queue = object_behind<CompletionQueue>(handle)) return queue;
  if (auto* counter = object_behind<Counter>(handle)) return counter;
  if (auto* set = object_behind<WaitSet>(handle)) return set;
  return object_behind<EventQueue>(handle);
}

}  // namespace

fi_ops_poll PollSet::poll_ops = {
    .size = sizeof(fi_ops_poll),
    .poll = entry<&PollSet::poll, CallKind::polling>,
    .poll_add = entry<&PollSet::add>,
    .poll_del = entry<&PollSet::remove>,
};

PollSet::PollSet(Object& domain, const fi_poll_attr& attr) : Fid(FI_CLASS_POLL, nullptr, &domain) {
  allow_flags(attr.flags, 0, "fi_poll_open");
  ops = &poll_ops;
}

int PollSet::close() {
  if (!members_.empty()) fail(FI_EBUSY, "fi_close: the poll set still has members");
  return Object::close();
}

int PollSet::poll(void** contexts, int count) {
  if (count < 0) fail(FI_EINVAL, "fi_poll: a negative count");
  if (count > 0) required(contexts, "context");
  const int found = collect(contexts, count);
  if (found == 0) idle_polls_.note([this] { return contexts_.activity(); });
  return found;
}

int PollSet::collect(void** contexts, int count) {
  const Lock::Guard guard(lock_);
  contexts_.progress();
  for (const Member& member : members_) member.waitable->fire_triggers();
  int found = 0;
  size_t looked = 0;
  for (; looked < members_.size() && found < count; ++looked) {
    const Member& member = members_[(first_ + looked) % members_.size()];
    if (member.waitable->has_news(Waitable::Asker::poll))
      contexts[found++] = member.handle->context;
  }
  first_ += looked;
  return found;
}

int PollSet::add(struct fid* handle, uint64_t /*flags*/) {
  Waitable* waitable = waitable_behind(handle);
  if (!waitable || handle->fclass == FI_CLASS_WAIT)
    fail(FI_EINVAL, "fi_poll_add: not a queue or counter of this provider");
  const Lock::Guard guard(lock_);
  if (std::ranges::find(members_, handle, &Member::handle) != members_.end()) return -FI_EALREADY;
  members_.push_back({handle, waitable});
  try {
    waitable->contexts().add_follower(contexts_);
  } catch (const std::exception&) {
    members_.pop_back();
    throw;
  }
  return 0;
}

int PollSet::remove(struct fid* handle, uint64_t /*flags*/) {
  const Lock::Guard guard(lock_);
  const auto member = std::ranges::find(members_, handle, &Member::handle);
  if (member == members_.end()) fail(FI_EINVAL, "fi_poll_del: not a member of this poll set");
  member->waitable->contexts().remove_follower(contexts_);
  members_.erase(member);
  return 0;
}

int try_wait(Fabric& /*fabric*/, fid** fids, int count) {
  if (count < 0) fail(FI_EINVAL, "fi_trywait: a negative count");
  if (count > 0) required(fids, "fids");
  const std::span<fid* const> handles(fids, count);
  // Every wait object is armed before the first poll, since polling one object can complete an
  // operation into another.
  for (const fid* handle : handles) {
    const Waitable* waitable = waitable_behind(handle);
    WaitObject* wait = waitable ? waitable->wait_object() : nullptr;
    if (!wait) fail(FI_EINVAL, "fi_trywait: an object that has no wait object of this provider");
    if (wait->kind() == FI_WAIT_YIELD) continue;
    wait->share_fd();  // the caller will sleep on the descriptor itself, outside our calls
    wait->arm();
  }
  bool safe = true;
  for (const fid* handle : handles) {
    Waitable& waitable = *waitable_behind(handle);
    waitable.polled().progress();
    safe &= waitable.polled().arm_contexts() != kAtOnce;
    safe &= !waitable.wait_object()->take_room_news();
    safe &= !waitable.has_news(Waitable::Asker::wait);
  }
  return safe ? 0 : -FI_EAGAIN;
}

}  // namespace netshm
