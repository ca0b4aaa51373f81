#include "ofi/poll_set.hpp"

#include "ofi/counter.hpp"
#include "ofi/event_queue.hpp"
#include "ofi/wait_set.hpp"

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
  if (!inherited() && !members_.empty()) fail(FI_EBUSY, "fi_close: the poll set still has members");
  return Object::close();
}

int PollSet::poll(void** contexts, int count) {
  if (count < 0) fail(FI_EINVAL, "fi_poll: a negative count");
  if (count > 0) required(contexts, "context");
  contexts_.progress();
  members_.fire_triggers();
  const size_t found =
      members_.collect(count, [&](const struct fid* member) { *contexts++ = member->context; });
  if (found == 0) idle_polls_.note([this] { return contexts_.activity(); });
  return static_cast<int>(found);
}

int PollSet::add(struct fid* handle, uint64_t /*flags*/) {
  Waitable* waitable = waitable_behind(handle);
  if (!waitable || handle->fclass == FI_CLASS_WAIT)
    fail(FI_EINVAL, "fi_poll_add: not a queue or counter of this provider");
  if (!members_.add(*waitable, handle)) return -FI_EALREADY;
  intrusive_ptr_add_ref(waitable);  // so that it cannot be closed
  return 0;
}

int PollSet::remove(struct fid* handle, uint64_t /*flags*/) {
  Waitable* waitable = waitable_behind(handle);
  if (!waitable || !members_.remove(*waitable))
    fail(FI_EINVAL, "fi_poll_del: not a member of this poll set");
  intrusive_ptr_release(waitable);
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
