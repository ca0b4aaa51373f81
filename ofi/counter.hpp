#pragma once

#include "engine/request.hpp"
#include "ofi/domain_counters.hpp"

namespace netshm {

/// fi_cntr(3). Thread-safe.
class Counter final : public Fid<fid_cntr, Waitable>, Listener, public EventCounter {
 public:
  /// With FI_PEER, this passes each count on to the counter of the owner; see fi_peer(3).
  using Owner = std::function<void(bool succeeded)>;

  Counter(Object& domain, DueWork& triggers, DomainCounters& domain_counters,
          const fi_cntr_attr& attr, void* context, Owner owner);
  ~Counter() override;

  void count(bool succeeded) final;
  void count_many(uint64_t successes) final;
  void wake_sleepers(bool for_room) final {
    if (WaitObject* wait = wait_object()) for_room ? wait->announce_room() : wait->notify();
  }
  /// From now on reading it drives every endpoint of the domain, since any of them may count here.
  void follow_domain() { domain_counters_.add(*this); }
  bool has_owner() const { return owner_ != nullptr; }
  /// For one piece of deferred work that has this as its completion counter. A multi-receive
  /// `repeats` its completion any number of times.
  Listener& as_listener(bool repeats) {
    ++untold_;
    if (repeats) has_repeater_ = true;
    return *this;
  }

  struct Values {
    uint64_t successes = 0;
    uint64_t errors = 0;
    /// The sum saturates, since an application may have set either count to the maximum.
    uint64_t towards_threshold(bool counts_errors) const {
      return successes + (counts_errors ? std::min(errors, UINT64_MAX - successes) : 0);
    }
  };
  Values values();
  /// Sets or adds. Triggered work that becomes due is only flagged, and starts later.
  void change(uint64_t Values::*which, uint64_t value, bool adds);
  /// Asks for DueWork::alert() of `alarm` once the successes, or with `counts_errors` the total,
  /// reach `threshold`. Returns the highest value since the last call, so a reset loses no trigger.
  uint64_t watch(bool counts_errors, std::optional<uint64_t> threshold, DueWork::Alarm& alarm);

  bool has_news(Asker asker) override;
  int close() override;

 private:
  struct Watch {
    std::optional<uint64_t> threshold;
    uint64_t peak = 0;
    DueWork::Alarm* alarm = nullptr;
  };

  void completed(void* /*context*/, int error, size_t, uint64_t) final {
    --untold_;
    count(error == 0);
  }

  template <uint64_t Values::*Which>
  uint64_t read();
  template <uint64_t Values::*Which, bool Adds>
  int write(uint64_t value);
  int wait(uint64_t threshold, int timeout);

  static fi_ops_cntr counter_ops;

  Lock lock_;
  Values values_;
  std::array<Watch, 2> watches_;  // indexed by `counts_errors`
  bool news_for_wait_ = false;
  bool news_for_poll_ = false;
  std::atomic<size_t> untold_ = 0;  // no fewer than the operations that will call completed()
  std::atomic<bool> has_repeater_ = false;  // `untold_` then says nothing
  DomainCounters& domain_counters_;
  const Owner owner_;
};

}  // namespace netshm
