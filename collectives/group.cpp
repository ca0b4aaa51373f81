#include "collectives/group.hpp"

#include "collectives/address_set.hpp"

namespace netshm::collectives {

Group::Group(EndpointHandle& endpoint, Membership membership, void* context)
    : Fid(FI_CLASS_MC, context, &endpoint),
      endpoint_(endpoint),
      hub_(Hub::of(endpoint)),
      self_(membership.self),
      set_address_(membership.set_address),
      labels_(std::move(membership.labels)),
      layout_(labels_),
      mailbox_(hub_.ctx, hub_.directory.next_id(membership.series), std::move(membership.members)) {
  fi_addr = new_collective_address();
  // The entries are made apart, so that nothing throws once the directory knows us.
  decltype(hub_.groups) entries{{fi_addr, this}};
  if (set_address_ != FI_ADDR_NOTAVAIL) entries.emplace(set_address_, this);
  if (hub_.groups.size() + entries.size() >= hub_.groups.bucket_count())
    hub_.groups.reserve(2 * (hub_.groups.size() + entries.size()));
  hub_.directory.add(mailbox_.id(), *this);
  hub_.groups.erase(set_address_);
  hub_.groups.merge(entries);
}

Group::~Group() {
  hub_.directory.remove(mailbox_.id(), failures_.last_lone());
  hub_.directory.review_held();
  for (const fi_addr_t address : {fi_addr, set_address_}) {
    const auto entry = hub_.groups.find(address);
    if (entry != hub_.groups.end() && entry->second == this) hub_.groups.erase(entry);
  }
}

int Group::close() {
  if (inherited()) return 0;
  // We are freed with the context's lock held, so the endpoint must stay open until we return.
  const Use<EndpointHandle> endpoint = &endpoint_;
  Context& ctx = mailbox_.ctx();
  int result = 0;
  retry_with(ctx.lock(), [&] {
    if (!std::exchange(end_reported_, true)) mailbox_.pass_on_losses();
    events_ = nullptr;  // an event would name a group that is gone
    while (!running_.empty()) {
      if (!running_.front().cancel()) return false;
    }
    // Only connected members are told, or every pair would need a connection. The others learn of
    // the close when they send to us.
    if (self_ && !failures_.has_ended_by(next_number_))
      tell(Audience::connected, next_number_, {FI_ECANCELED, *self_});
    result = Object::close();
    ctx.leave();
    return true;
  });
  return result;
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
  if (full)
    full_warning_.warn(
        "the limit on a group's operations is reached: {}; wait for some before you start more",
        kMostOperations);
  if (full || mailbox_.ctx().refuses_for_crowding()) return -FI_EAGAIN;
  launch(call, context);
  return 0;
}

void Group::launch(const Arguments& call, void* context) {
  if (spare_.empty())
    spare_.push_back(operations_.emplace_back(*this, mailbox_, self(), hub_.scratch));
  Operation& operation = spare_.front();
  operation.prepare(call, layout_, next_number_, context);
  spare_.pop_front();
  running_.push_back(operation);
  hub_.directory.note_busy(*this);
  if (const auto verdict = failures_.verdict_on(next_number_++)) operation.fail_as_told(*verdict);
  operation.run();
}

// The member that finds a failure tells all others, since they may be waiting for that member.
void Group::failed(uint64_t operation, const Blame& blame, bool found_here) noexcept {
  end_reported_ |= ends_group(blame.error);
  if (record_failure(operation, blame) && found_here) tell(Audience::all, operation, blame);
  hub_.directory.review_held();
}

/// Returns false if the failure was known already.
bool Group::record_failure(uint64_t operation, const Blame& blame) noexcept {
  if (!failures_.record(operation, blame)) return false;
  for (Operation& each : running_) {
    if (each.number() == operation || failures_.has_ended_by(each.number()))
      each.fail_as_told(blame);
  }
  return true;
}

void Group::tell(Audience audience, uint64_t operation, const Blame& blame) noexcept {
  const Envelope notice{Envelope::Type::failure, mailbox_.id(), operation, blame.detail()};
  for (Rank rank = 0; rank < mailbox_.size(); ++rank) {
    if (rank == self_) continue;
    Peer* peer = audience == Audience::all ? mailbox_.peer_of(rank) : mailbox_.connected_peer(rank);
    if (peer && !peer->departed) send_notice(mailbox_.ctx(), *peer, notice);
  }
}

void Group::on_failure(const Envelope& notice, const Peer& sender) {
  const std::optional<Rank> from = mailbox_.rank_of(sender.names.index);
  if (!from) return;
  Blame blame = Blame::of(notice);
  if (blame.culprit >= mailbox_.size()) blame.culprit = *from;
  if (record_failure(notice.operation_near(next_number_), blame)) hub_.directory.review_held();
}

int Group::verdict_on(const Envelope& envelope) const {
  const uint64_t operation = envelope.operation_near(next_number_);
  if (const auto verdict = failures_.verdict_on(operation)) return verdict->error;
  // If a member sends or waits in an operation that has ended here, its arguments differ from ours.
  const uint64_t oldest_open = running_.empty() ? next_number_ : running_.front().number();
  return operation < oldest_open ? FI_EINVAL : 0;
}

int Group::on_inquiry(const Envelope& inquiry, const Peer& sender) {
  if (const std::optional<Rank> from = mailbox_.rank_of(sender.names.index)) {
    if (const int error = mailbox_.loss_to(*from)) return error;
    const uint64_t number = inquiry.operation_near(next_number_);
    const auto found = std::ranges::find_if(
        running_, [number](const Operation& each) { return each.number() >= number; });
    if (found != running_.end() && found->number() == number) found->on_inquiry(inquiry, *from);
  }
  return verdict_on(inquiry);
}

bool Group::on_keepalive() {
  constexpr size_t kMostInquirers = 1024;  // the others get their turn when these have ended
  auto next = running_.begin();
  for (size_t i = 0; i < kMostInquirers && next != running_.end(); ++i) next++->on_keepalive();
  return !running_.empty();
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
