#include "ofi/counter.hpp"

namespace netshm {

fi_ops_cntr Counter::counter_ops = {
    .size = sizeof(fi_ops_cntr),
    .read = entry<&Counter::read<&Values::successes>, CallKind::polling>,
    .readerr = entry<&Counter::read<&Values::errors>, CallKind::polling>,
    .add = entry<&Counter::write<&Values::successes, true>>,
    .set = entry<&Counter::write<&Values::successes, false>>,
    .wait = entry<&Counter::wait, CallKind::blocking>,
    .adderr = entry<&Counter::write<&Values::errors, true>>,
    .seterr = entry<&Counter::write<&Values::errors, false>>,
};

Counter::Counter(Object& domain, DueWork& triggers, DomainCounters& domain_counters,
                 const fi_cntr_attr& attr, void* context, Owner owner)
    : Fid(FI_CLASS_CNTR, context, &domain, attr.wait_obj, attr.wait_set, &triggers),
      domain_counters_(domain_counters),
      owner_(std::move(owner)) {
  allow_flags(attr.flags, owner_ ? FI_PEER : 0, "fi_cntr_open");
  if (load<unsigned>(&attr.events) != FI_CNTR_EVENTS_COMP) {
    fail(FI_ENOSYS, "fi_cntr_open: only FI_CNTR_EVENTS_COMP can be counted");
  }
  ops = &counter_ops;
  join_wait_set();
}

void Counter::count(bool succeeded) {
  if (owner_) return owner_(succeeded);
  change(succeeded ? &Values::successes : &Values::errors, 1, true);
}

void Counter::count_many(uint64_t successes) {
  if (!owner_) return change(&Values::successes, successes, true);
  // An owner counts one at a time. The number comes from a peer's shared memory, so we bound it.
  constexpr uint64_t kMostAtOnce = 1 << 24;
  for (uint64_t left = std::min(successes, kMostAtOnce); left > 0; --left) owner_(true);
}

void Counter::change(uint64_t Values::*which, uint64_t value, bool adds) {
  {
    const Lock::Guard guard(lock_);
    if (adds) value += values_.*which;
    if (std::exchange(values_.*which, value) != value) news_for_wait_ = news_for_poll_ = true;
    for (const bool counts_errors : {false, true}) {
      Watch& watch = watches_[counts_errors];
      if (!watch.threshold) continue;
      watch.peak = std::max(watch.peak, values_.towards_threshold(counts_errors));
      if (watch.peak >= *watch.threshold) triggers().alert(*watch.alarm);
    }
  }
  notify();
}

uint64_t Counter::watch(bool counts_errors, std::optional<uint64_t> threshold,
                        DueWork::Alarm& alarm) {
  const Lock::Guard guard(lock_);
  const uint64_t now = values_.towards_threshold(counts_errors);
  return std::max(now, std::exchange(watches_[counts_errors], {threshold, now, &alarm}).peak);
}

Counter::Values Counter::values() {
  const Lock::Guard guard(lock_);
  return values_;
}

int Counter::close() {
  // Another thread may be starting triggered work that has just counted here, and still uses this
  // counter. fire() waits for that thread, so the application gets no stray -FI_EBUSY.
  if (!inherited()) triggers().fire();
  return Object::close();
}

Counter::~Counter() {
  domain_counters_.remove(*this,
                          untold_ > 0 || has_repeater_ ? static_cast<Listener*>(this) : nullptr);
  leave_wait_set();
}

template <uint64_t Counter::Values::*Which>
uint64_t Counter::read() {
  if (may_be_forked_child() && inherited()) [[unlikely]] {
    log::warn("{}", kInherited);
    return values_.*Which + (Which == &Values::errors);  // the only way to say that it has failed
  }
  succeeds([this] { progress(); });  // this call has no way to report an error
  if (!owner_) polled_in_vain();     // this yields only if the contexts have been idle
  return values().*Which;
}

template <uint64_t Counter::Values::*Which, bool Adds>
int Counter::write(uint64_t value) {
  if constexpr (!Adds) {
    // Peers' accesses to mapped regions must be counted before the value is set. A full poll would
    // do that too, but could complete operations that the caller means to count afterwards.
    contexts().for_each([](Context& ctx) {
      const Lock::Guard guard(ctx.lock());
      ctx.collect_accesses();
    });
  }
  change(Which, value, Adds);
  {
    const Lock::Guard guard(lock_);
    news_for_poll_ = false;  // fi_poll does not report the application's own changes
  }
  if (triggers().due()) triggers().fire();
  return 0;
}

int Counter::wait(uint64_t threshold, int timeout) {
  const uint64_t errors = values().errors;
  int result = -FI_ETIMEDOUT;
  const auto done = [&] {
    const Lock::Guard guard(lock_);
    news_for_wait_ = false;
    if (values_.errors != errors) result = -FI_EAVAIL;
    if (values_.successes >= threshold) result = 0;
    return result != -FI_ETIMEDOUT;
  };
  // fi_cntr(3) has no result for a signal, and OpenSHMEM aborts on any but 0.
  wait_until(timeout, BlockingCall::OnSignal::goes_on, std::ref(done));
  return result;
}

bool Counter::has_news(Asker asker) {
  const Lock::Guard guard(lock_);
  return std::exchange(asker == Asker::wait ? news_for_wait_ : news_for_poll_, false);
}

}  // namespace netshm
