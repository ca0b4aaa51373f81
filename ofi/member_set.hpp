#pragma once

#include <unordered_map>

#include "ofi/waitable.hpp"

namespace netshm {

/// The members of a wait set or a poll set. Only those that have changed are asked for news, so
/// idle ones cost nothing. Thread-safe.
class MemberSet {
 public:
  /// `contexts` follows those of the members.
  MemberSet(DrivenContexts& contexts, Waitable::Asker asker) : contexts_(contexts), asker_(asker) {}

  /// Both return false if there is nothing to do. collect() reports the member by its `label`.
  bool add(Waitable& member, const fid* label);
  bool remove(Waitable& member);
  bool empty();

  void fire_triggers();
  /// Calls `report` with the labels of up to `most` members that have news. They take turns.
  template <class Report>
  size_t collect(size_t most, Report&& report) {
    const Lock::Guard guard(lock_);
    size_t found = 0;
    for (size_t left = changed_count(); left > 0 && found < most; --left) {
      Member& member = take_changed();
      if (!member.waitable.has_news(asker_)) continue;
      member.on_change();  // a queue has news for as long as it has entries
      report(member.label);
      ++found;
    }
    return found;
  }

 private:
  struct Member final : Bell::Hearer {
    Member(MemberSet& its_set, Waitable& its_waitable, const fid* its_label)
        : set(its_set), waitable(its_waitable), label(its_label) {}
    void on_change() noexcept override;

    MemberSet& set;
    Waitable& waitable;
    const fid* const label;
    std::atomic<bool> is_changed = false;
    Hook hook;
  };

  void drop(Member& member);
  size_t changed_count();
  Member& take_changed();

  DrivenContexts& contexts_;
  const Waitable::Asker asker_;

  Lock lock_;  // guards the next two, and is taken before a member's locks
  std::unordered_map<Waitable*, Member> members_;
  std::unordered_map<DueWork*, size_t> users_of_triggers_;

  std::mutex changed_mutex_;  // the innermost lock, for the next two
  List<Member, &Member::hook> changed_;
  size_t changed_count_ = 0;
};

}  // namespace netshm
