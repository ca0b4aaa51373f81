#include "ofi/counter.hpp"

#include "core/bytes.hpp"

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

Counter::Counter(Object& domain, DueWork& triggers, RegionCounters& region_counters,
                 const fi_cntr_attr& attr, void* context, Owner owner)
    : CounterFid(FI_CLASS_CNTR, context),
      Waitable(checked_wait_kind(attr.wait_obj), attr.wait_set, &triggers),
      region_counters_(region_counters),
      owner_(std::move(owner)),
      domain_(&domain) {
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
  // An owner takes them one by one, and the number is a peer's word.
  constexpr uint64_t kMostAtOnce = 1 << 24;
  for (uint64_t left = std::min(successes, kMostAtOnce); left > 0; --left) owner_(true);
}

void Counter::change(uint64_t Values::*which, uint64_t value, bool adds) {
  {
    const Lock::Guard guard(lock_);
    values_.*which = value + (adds ? values_.*which : 0);
    if (alert_at_ && values_.total() >= *alert_at_) triggers().alert();
  }
  notify();
}

void Counter::alert_at(std::optional<uint64_t> total) {
  const Lock::Guard guard(lock_);
  alert_at_ = total;
}

Counter::Values Counter::values() {
  const Lock::Guard guard(lock_);
  return values_;
}

Counter::~Counter() {
  region_counters_.remove(*this);
  leave_wait_set();
}

Counter& Counter::of(const Object& domain, const fid_cntr* handle) {
  auto* counter = object_behind<Counter>(handle);
  if (!counter || &counter->domain() != &domain) fail(FI_EINVAL, "not a counter of this domain");
  return *counter;
}

void Counter::count_regions() { region_counters_.add(*this); }

template <uint64_t Counter::Values::*Which>
uint64_t Counter::read() {
  succeeds([this] { progress(); });  // this call has no way to report an error
  if (!owner_) polled_in_vain();     // which is so only if nothing has been sent or received
  return values().*Which;
}

template <uint64_t Counter::Values::*Which, bool Adds>
int Counter::write(uint64_t value) {
  if constexpr (!Adds) {
    // A full poll could complete operations that the caller means to count from here.
    contexts().for_each([](Context& ctx) {
      const Lock::Guard guard(ctx.lock());
      ctx.collect_accesses();
    });
  }
  change(Which, value, Adds);
  {
    const Lock::Guard guard(lock_);
    seen_by_poll_ = values_;
  }
  if (triggers().due()) triggers().fire();
  return 0;
}

int Counter::wait(uint64_t threshold, int timeout) {
  const uint64_t errors = values().errors;
  int result = -FI_ETIMEDOUT;
  const auto done = [&] {
    const Lock::Guard guard(lock_);
    seen_by_wait_ = values_;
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
  return std::exchange(asker == Asker::wait ? seen_by_wait_ : seen_by_poll_, values_) != values_;
}

int Counter::control(int command, void* argument) {
  return control_wait(wait_object(), command, argument);
}

}  // namespace netshm
