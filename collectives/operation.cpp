#include "collectives/operation.hpp"

#include <bit>

#include "collectives/failures.hpp"

namespace netshm::collectives {
namespace {

constexpr uint64_t kKeepalivesPerInquiry = 8;
constexpr const char* kDisagrees = "its count, datatype, operation, root or flags differ";

uint64_t signature_of(const Arguments& call) {
  const uint64_t kind = uint64_t{call.root} << 32 | uint64_t(call.datatype) << 20 |
                        uint64_t(call.op) << 8 | call.collective;
  const uint64_t hash =
      mix(mix(0, kind | (call.flags & (NETSHM_SYNC_ENTRY | NETSHM_SYNC_EXIT))), call.count);
  return Envelope::low(hash, Envelope::kDetailBits);
}

}  // namespace

void Operation::prepare(const Arguments& call, const Layout& layout, uint64_t number,
                        void* context) {
  schedule_.clear();
  plan(call, layout, self_, schedule_);
  buffers_ = {call, layout.size()};
  completion_ = {context, call.flags & FI_COMPLETION};
  share_ = {Envelope::Type::share, mailbox_.id(), number, signature_of(call)};
  kernel_ = atomics::kernel_for(call.op, call.datatype);
  element_ = atomics::size_of(call.datatype);
  state_ = State::running;
  next_ = sends_ = receives_ = keepalives_ = 0;
}

void Operation::run() {
  if (state_ == State::running) {
    try {
      if (take_steps()) return finish();
    } catch (const std::exception&) {
      const int error = -report_exception();
      fail_here(error, self_, cause_of(error, "it could not send or receive"));
    }
  }
  // withdraw() fails while a local peer writes to a buffer. When that receive ends, we run again.
  if (state_ == State::failing &&
      (receives_ + sends_ == 0 || mailbox_.ctx().withdraw(*this, {blame_.error, cause_}))) {
    group_.failed(number(), blame_, found_here_);
    finish();
  }
}

bool Operation::take_steps() {
  for (const auto steps = schedule_.steps(); next_ < steps.size(); ++next_) {
    if (!take(steps[next_]) || state_ != State::running) return false;
  }
  return true;
}

bool Operation::take(Step& step) {
  using Action = Step::Action;
  if (step.action == Action::await_receives) return receives_ == 0;
  if (step.action == Action::await_all) return receives_ + sends_ == 0;
  // No completion would run us again after any of these.
  if (step.action == Action::copy || step.action == Action::combine) {
    if (buffers_.advance(step, step.action == Action::copy ? nullptr : kernel_, element_))
      return true;
    mailbox_.ctx().defer(*this);
  } else {
    if (start_transfer(step)) return true;
    mailbox_.ctx().defer_until_room(*this);
  }
  return false;
}

bool Operation::start_transfer(Step& step) {
  const bool sending = step.action == Step::Action::send;
  if (const int error = sending ? mailbox_.loss_to(step.peer) : 0) [[unlikely]] {
    fail_here(error, step.peer, "an earlier share has not reached it");
    return true;
  }
  const IoList memory = buffers_.at(sending ? step.from : step.to, step.size);
  // An injected share is copied, so the operation need not wait for its acknowledgement.
  if (sending && step.size <= kSmall) {
    if (memory.on_host()) return mailbox_.inject(step.peer, share_, {step.from, step.size});
    std::vector<std::byte> copy(step.size);
    hmem::gather(memory, copy.data());
    return mailbox_.inject(step.peer, share_, copy);
  }
  const CompletionContext completion{&step, 0, this};
  step.pending = true;  // before it starts, as it may complete at once
  if (!sending) {
    ++receives_;
    mailbox_.receive(step.peer, share_, {step.to, step.size}, completion, memory.places());
    return true;
  }
  ++sends_;
  const bool started =
      mailbox_.send(step.peer, share_, {step.from, step.size}, completion, memory.places());
  sends_ -= !started;
  return started;
}

void Operation::completed(void* context, int error, size_t size, uint64_t data) {
  Step& step = *static_cast<Step*>(context);
  step.pending = false;
  const bool received = step.action == Step::Action::receive;
  size_t& unfinished = received ? receives_ : sends_;
  if (error == FI_ETRUNC || error == FI_EINVAL ||
      (error == 0 && received && (size != step.size || data != share_.data()))) {
    fail_here(FI_EINVAL, step.peer, kDisagrees);
  } else if (error != 0) {
    fail_here(error, step.peer, cause_of(error, "it is gone, or has given up"));
  }
  if (--unfinished == 0) mailbox_.ctx().defer(*this);
}

/// Inquires after 1, 2, 4 and 8 keepalives without a step, and then after every eighth.
void Operation::on_keepalive() noexcept {
  if (std::exchange(next_at_keepalive_, next_) != next_) keepalives_ = 0;
  const uint64_t waited = keepalives_++;
  const bool doubled = std::has_single_bit(waited);
  if (state_ != State::running || waited == 0 || !(doubled || waited % kKeepalivesPerInquiry == 0))
    return;
  Envelope inquiry = share_;
  inquiry.type = Envelope::Type::inquiry;
  for (const Step& step : schedule_.steps().first(next_)) {
    Peer* peer = step.pending ? mailbox_.peer_of(step.peer) : nullptr;
    if (step.pending && !peer) return fail_here(FI_EINVAL, step.peer, "its address was removed");
    // Inquiries must not pile up for a member that is stopped, and takes none.
    if (peer && (doubled || !peer->route || !peer->route->sender.has_queued()))
      send_notice(mailbox_.ctx(), *peer, inquiry);
  }
}

void Operation::on_inquiry(const Envelope& inquiry, Rank sender) {
  if (inquiry.detail != share_.detail) fail_here(FI_EINVAL, sender, kDisagrees);
}

void Operation::fail_here(int error, Rank culprit, const char* cause) {
  if (state_ != State::running) return;
  fail_as_told({error, culprit});
  cause_ = cause;
  found_here_ = true;
}

void Operation::fail_as_told(const Blame& blame) {
  if (state_ != State::running) return;
  state_ = State::failing;
  blame_ = blame;
  cause_ = ends_group(blame.error) ? "it is gone, or has closed the group"
                                   : "the operation has failed there, as a member reports";
  found_here_ = false;
  mailbox_.ctx().defer(*this);
}

bool Operation::cancel() {
  fail_here(FI_ECANCELED, self_, "it closed the group");
  run();
  return state_ == State::over;
}

void Operation::finish() {
  hook.unlink();
  schedule_.clear();
  if (std::exchange(state_, State::over) == State::running) return group_.finished(*this, nullptr);
  const Failure failure = mailbox_.failure_of(blame_.culprit, blame_.error, cause_);
  log::warn("{}: {}", failure.text(), error_name(failure.error));
  group_.finished(*this, &failure);
}

}  // namespace netshm::collectives
