#include "collectives/group.hpp"

#include "collectives/address_set.hpp"

namespace netshm::collectives {

Hub::~Hub() {
  if (closed.empty()) return;
  const Lock::Guard guard(closed.front().ctx().lock());
  closed.clear();
}

Group::Group(EndpointHandle& endpoint, Membership membership, void* context)
    : Fid(FI_CLASS_MC, context),
      endpoint_(&endpoint),
      hub_(Hub::of(endpoint)),
      id_(membership.id),
      self_(membership.self),
      labels_(std::move(membership.labels)),
      layout_(labels_),
      mailbox_(*endpoint.routes().transmit, id_, std::move(membership.members)),
      failures_(mailbox_,
                [this](const Notice& notice, bool closed) { on_notice(notice, closed); }) {
  fi_addr = new_collective_address();
  hub_.groups.reserve(hub_.groups.size() + 2);
  hub_.groups[fi_addr] = this;
  if (membership.set_address != FI_ADDR_NOTAVAIL) hub_.groups[membership.set_address] = this;
}

Group::~Group() {
  for (auto entry = hub_.groups.begin(); entry != hub_.groups.end();) {
    entry = entry->second == this ? hub_.groups.erase(entry) : entry + 1;
  }
}

int Group::close() {
  if (inherited()) return 0;
  const Use<EndpointHandle> endpoint = endpoint_;  // whose lock this is
  Context& ctx = mailbox_.ctx();
  int result = 0;
  uint64_t first_unfinished = UINT64_MAX;
  retry_with(ctx.lock(), [&] {
    events_ = nullptr;  // an event would name a group that is gone
    while (!running_.empty()) {
      first_unfinished = std::min(first_unfinished, running_.front().number());
      if (!running_.front().cancel()) return false;
    }
    if (failures_.any()) succeeds([&] { leave_behind(std::min(first_unfinished, next_number_)); });
    result = Object::close();
    ctx.leave();
    return true;
  });
  return result;
}

void Group::leave_behind(uint64_t first_unfinished) {
  std::optional<Notice> notice;
  if (self_ && !failures_.closed_by(first_unfinished))
    notice = Notice{first_unfinished, FI_ECANCELED, *self_};
  if (hub_.closed.size() == kMostClosedGroups) hub_.closed.pop_front();
  hub_.closed.emplace_back(id_, mailbox_, notice);
}

void Group::join(EventQueue& events, uint64_t own_label) {
  events_ = &events;
  state_ = State::joining;
  if (!self_) return conclude_join(nullptr);
  labels_[*self_] = own_label;
  const Arguments call{FI_ALLGATHER, &labels_[*self_], labels_.data(), 1, FI_UINT64};
  launch(call, nullptr);
}

void Group::conclude_join(const Failure* failure) {
  const Failure no_memory(FI_ENOMEM, "out of memory");
  if (!failure && !succeeds([this] { layout_ = Layout(labels_); })) failure = &no_memory;
  state_ = failure ? State::failed : State::ready;
  if (events_) succeeds([&] { events_->post(FI_JOIN_COMPLETE, {&fid, fid.context}, failure); });
}

void Group::require_usable() const {
  if (!self_) fail(FI_EINVAL, "this endpoint is not a member of the group");
  if (state_ != State::ready) {
    fail(FI_EOPBADSTATE, "joining this group has {}",
         state_ == State::failed ? "failed" : "not completed");
  }
}

int Group::start(const Arguments& call, void* context) {
  const bool full = spare_.empty() && operations_.size() >= kMostOperations;
  if (full || mailbox_.ctx().refuses_for_crowding()) return -FI_EAGAIN;
  launch(call, context);
  return 0;
}

void Group::launch(const Arguments& call, void* context) {
  if (spare_.empty()) spare_.push_back(operations_.emplace_back(*this, hub_.scratch));
  Operation& operation = spare_.front();
  operation.prepare(call, next_number_, context);
  spare_.pop_front();
  running_.push_back(operation);
  if (const auto verdict = failures_.verdict_on(next_number_++)) operation.fail_as_told(*verdict);
  operation.run();
}

void Group::on_notice(const Notice& notice, bool closed) {
  for (Operation& operation : running_) {
    const uint64_t number = operation.number();
    if (number == notice.operation || (closed && number > notice.operation)) {
      operation.fail_as_told({number, notice.error, notice.culprit});
    }
  }
}

void Group::finished(Operation& operation, const Failure* failure) noexcept {
  operation.group_hook.unlink();
  spare_.push_front(operation);
  if (state_ == State::joining) return conclude_join(failure);
  const CompletionWriter& writer = mailbox_.ctx().completions();
  constexpr uint64_t kFlags = FI_COLLECTIVE | FI_SEND;
  if (failure) return writer.send_failed(operation.completion(), kFlags, *failure);
  writer.sent(operation.completion(), kFlags, 0);
}

}  // namespace netshm::collectives
