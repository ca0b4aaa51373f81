#include "ofi/wait_set.hpp"

#include <algorithm>

#include "core/bytes.hpp"

namespace netshm {
namespace {

fi_wait_obj wait_set_kind(const fi_wait_attr& attr) {
  allow_flags(attr.flags, 0, "fi_wait_open");
  const fi_wait_obj kind = checked_wait_kind(attr.wait_obj);
  if (kind == FI_WAIT_NONE || kind == FI_WAIT_SET) fail(FI_EINVAL, "fi_wait_open: no wait object");
  return kind;
}

/// Returns whether it is safe to sleep on a WaitSet or a Waitable, whose wait object is armed.
template <class Source, class... Asker>
bool ready_to_sleep(Source& source, Asker... asker) {
  source.progress();
  const bool idle = source.arm_contexts() != kAtOnce;
  return !source.has_news(asker...) && idle;
}

}  // namespace

fi_ops_wait WaitSet::wait_ops = {.size = sizeof(fi_ops_wait),
                                 .wait = entry<&WaitSet::wait, CallKind::blocking>};

WaitSet::WaitSet(Object& fabric, const fi_wait_attr& attr)
    : Fid(FI_CLASS_WAIT, nullptr), fabric_(&fabric), wait_(wait_set_kind(attr)) {
  ops = &wait_ops;
}

void WaitSet::progress() {
  members_.for_each([](Waitable& member) { member.progress(); });
}

Time WaitSet::arm_contexts() {
  Time limit = kNever;
  members_.for_each([&](Waitable& member) { limit = std::min(limit, member.arm_contexts()); });
  return limit;
}

bool WaitSet::has_news() {
  bool news = false;
  members_.for_each([&](Waitable& member) { news |= member.has_news(Waitable::Asker::wait); });
  return news;
}

uint64_t WaitSet::activity() {
  uint64_t sum = 0;
  members_.for_each([&](Waitable& member) { sum += member.activity(); });
  return sum;
}

int WaitSet::wait(int timeout) {
  BlockingCall call(timeout, BlockingCall::OnSignal::goes_on);
  bool news = false;
  const auto done = [&] { return news = news || has_news(); };
  for (progress(); !done(); progress()) {
    if (call.is_over()) {
      if (timeout == 0) idle_polls_.note([this] { return activity(); });
      return -FI_ETIMEDOUT;
    }
    wait_.sleep(
        call, [this] { return arm_contexts(); }, done);
  }
  return 0;
}

int WaitSet::control(int command, void* argument) {
  return control_wait(&wait_, command, argument);
}

fi_ops_poll PollSet::poll_ops = {
    .size = sizeof(fi_ops_poll),
    .poll = entry<&PollSet::poll, CallKind::polling>,
    .poll_add = entry<&PollSet::add>,
    .poll_del = entry<&PollSet::remove>,
};

PollSet::PollSet(Object& domain, const fi_poll_attr& attr)
    : Fid(FI_CLASS_POLL, nullptr), domain_(&domain) {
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
  if (found == 0) idle_polls_.note([this] { return activity(); });
  return found;
}

uint64_t PollSet::activity() {
  const Lock::Guard guard(lock_);
  uint64_t sum = 0;
  for (const Member& member : members_) sum += member.waitable->activity();
  return sum;
}

int PollSet::collect(void** contexts, int count) {
  const Lock::Guard guard(lock_);
  for (const Member& member : members_) member.waitable->progress();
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
  Waitable* waitable = Waitable::behind(handle);
  if (!waitable) fail(FI_EINVAL, "fi_poll_add: not a queue or counter of this provider");
  const Lock::Guard guard(lock_);
  if (std::ranges::find(members_, handle, &Member::handle) != members_.end()) return -FI_EALREADY;
  members_.push_back({handle, waitable, Use(dynamic_cast<Object*>(waitable))});
  return 0;
}

int PollSet::remove(struct fid* handle, uint64_t /*flags*/) {
  const Lock::Guard guard(lock_);
  const size_t removed =
      std::erase_if(members_, [&](const Member& member) { return member.handle == handle; });
  if (removed == 0) fail(FI_EINVAL, "fi_poll_del: not a member of this poll set");
  return 0;
}

int try_wait(std::span<fid* const> handles) {
  // All are armed before any is looked at: making progress on one may complete into another.
  for (const fid* handle : handles) {
    auto* set = object_behind<WaitSet>(handle);
    const Waitable* single = Waitable::behind(handle);
    WaitObject* wait = set ? &set->wait_object() : single ? single->wait_object() : nullptr;
    if (!wait) fail(FI_EINVAL, "fi_trywait: an object that has no wait object of this provider");
    if (wait->kind() == FI_WAIT_YIELD) continue;
    wait->share_fd();  // whatever the caller does next, it is no sleep of ours
    wait->arm();
  }
  bool safe = true;
  for (const fid* handle : handles) {
    auto* set = object_behind<WaitSet>(handle);
    safe &= set ? ready_to_sleep(*set)
                : ready_to_sleep(*Waitable::behind(handle), Waitable::Asker::wait);
  }
  return safe ? 0 : -FI_EAGAIN;
}

}  // namespace netshm
