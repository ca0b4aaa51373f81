#include "collectives/operation.hpp"

namespace netshm::collectives {
namespace {

uint64_t signature_of(const Arguments& call) {
  const uint64_t kind = uint64_t{call.root} << 32 | uint64_t(call.datatype) << 20 |
                        uint64_t(call.op) << 8 | call.collective;
  return mix(mix(0, kind | (call.flags & (NETSHM_SYNC_ENTRY | NETSHM_SYNC_EXIT))), call.count);
}

bool is_transfer(const Step& step) {
  return step.action == Step::Action::send || step.action == Step::Action::receive;
}

}  // namespace

void Operation::prepare(const Arguments& call, uint64_t number, void* context) {
  schedule_.clear();
  plan(call, group_.layout(), group_.self(), schedule_);
  buffers_ = {call, group_.layout().size()};
  completion_ = {context, call.flags & FI_COMPLETION};
  number_ = number;
  signature_ = signature_of(call);
  kernel_ = atomics::kernel_for(call.op, call.datatype);
  element_ = atomics::size_of(call.datatype);
  state_ = State::running;
  next_ = sends_ = receives_ = 0;
}

void Operation::run() {
  if (state_ == State::running) {
    try {
      if (take_steps()) return finish();
    } catch (const std::exception&) {
      const int error = -report_exception();
      fail_here(error, group_.self(), cause_of(error, "it could not send or receive"));
    }
  }
  if (state_ == State::failing) {
    // If a neighbour is still writing to a buffer, the end of that receive has us run again.
    if (!group_.mailbox().ctx().withdraw(*this, {static_cast<int>(notice_.error), cause_})) return;
    state_ = State::telling;
    next_ = 0;
    succeeds([this] { group_.failures().record(notice_); });
  }
  if (state_ == State::telling && tell_others()) finish();
}

bool Operation::take_steps() {
  for (const auto steps = schedule_.steps(); next_ < steps.size(); ++next_) {
    if (!take(steps[next_]) || state_ != State::running) return false;
  }
  return true;
}

bool Operation::take(Step& step) {
  if (const bool combines = step.action == Step::Action::combine;
      (combines || step.action == Step::Action::copy) && buffers_.touches_device(step)) {
    if (buffers_.advance(step, combines ? kernel_ : nullptr, element_)) return true;
    group_.mailbox().ctx().defer(*this);
    return false;
  }
  switch (step.action) {
    case Step::Action::await_receives: return receives_ == 0;
    case Step::Action::await_all: return receives_ + sends_ == 0;
    case Step::Action::copy: std::memmove(step.to, step.from, step.size); return true;
    case Step::Action::combine:
      kernel_(step.to, step.from, nullptr, step.size / element_);
      return true;
    default:
      if (start_transfer(step)) return true;
      group_.mailbox().ctx().defer(*this);
      return false;
  }
}

bool Operation::start_transfer(Step& step) {
  Mailbox& mailbox = group_.mailbox();
  const uint64_t tag = mailbox.tag_of(number_);
  const bool sending = step.action == Step::Action::send;
  const IoList memory = buffers_.at(sending ? step.from : step.to, step.size);
  // A copy spares the wait for an acknowledgement.
  if (sending && step.size <= kSmall) {
    if (memory.on_host()) return mailbox.inject(step.peer, tag, signature_, {step.from, step.size});
    std::vector<std::byte> copy(step.size);
    hmem::gather(memory, copy.data());
    return mailbox.inject(step.peer, tag, signature_, copy);
  }
  const CompletionContext completion{&step, 0, this};
  if (!sending) {
    ++receives_;
    mailbox.receive(step.peer, tag, {step.to, step.size}, completion, memory.places());
    return true;
  }
  ++sends_;
  const bool started =
      mailbox.send(step.peer, tag, signature_, {step.from, step.size}, completion, memory.places());
  sends_ -= !started;
  return started;
}

void Operation::completed(void* context, int error, size_t size, uint64_t data) {
  const Step& step = *static_cast<const Step*>(context);
  const bool received = step.action == Step::Action::receive;
  size_t& unfinished = received ? receives_ : sends_;
  if (error == FI_ETRUNC || (error == 0 && received && (size != step.size || data != signature_))) {
    fail_here(FI_EINVAL, step.peer, "its count, datatype, operation, root or flags differ");
  } else if (error != 0) {
    fail_here(error, step.peer, cause_of(error, "it is gone, or has given up"));
  }
  if (--unfinished == 0) group_.mailbox().ctx().defer(*this);
}

void Operation::fail_here(int error, Rank culprit, const char* cause) {
  if (state_ != State::running) return;
  fail_as_told({number_, static_cast<uint32_t>(error), culprit});
  cause_ = cause;
  found_here_ = true;
}

void Operation::fail_as_told(const Notice& notice) {
  if (state_ != State::running) return;
  state_ = State::failing;
  notice_ = notice;
  cause_ = "the operation has failed there, as a member reports";
  found_here_ = false;
  group_.mailbox().ctx().defer(*this);
}

bool Operation::cancel() {
  fail_here(FI_ECANCELED, group_.self(), "it closed the group");
  run();
  if (state_ == State::failing) return false;
  if (state_ == State::telling) finish();
  return true;
}

bool Operation::tell_others() {
  Mailbox& mailbox = group_.mailbox();
  const auto steps = schedule_.steps();
  for (; next_ < (found_here_ ? mailbox.size() : steps.size()); ++next_) {
    if (!found_here_ && !is_transfer(steps[next_])) continue;
    const Rank rank = found_here_ ? static_cast<Rank>(next_) : steps[next_].peer;
    if (rank == group_.self()) continue;
    bool full = false;
    succeeds([&] { full = !mailbox.inject(rank, mailbox.notice_tag(), 0, bytes_of(notice_)); });
    if (!full) continue;
    mailbox.ctx().defer(*this);
    return false;
  }
  return true;
}

void Operation::finish() {
  hook.unlink();
  schedule_.clear();
  if (std::exchange(state_, State::over) == State::running) return group_.finished(*this, nullptr);
  const Failure failure =
      group_.mailbox().failure_of(notice_.culprit, static_cast<int>(notice_.error), cause_);
  log::warn("{}: {}", failure.text(), error_name(failure.error));
  group_.finished(*this, &failure);
}

}  // namespace netshm::collectives
