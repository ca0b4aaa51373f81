#include "collectives/failures.hpp"

namespace netshm::collectives {

Failures::Failures(Mailbox& mailbox, Handler on_notice)
    : mailbox_(mailbox), on_notice_(std::move(on_notice)) {
  mailbox_.ctx().defer(*this);
}

Failures::~Failures() { mailbox_.ctx().withdraw(*this, {FI_ECANCELED, "the group was closed"}); }

void Failures::record(const Notice& notice) {
  entries_.emplace(notice.operation, Entry{notice});
  if (entries_.size() > kRemembered) forget_oldest();
  mailbox_.ctx().defer(*this);
}

void Failures::forget_oldest() {
  const Notice oldest = entries_.begin()->second.notice;
  entries_.erase(entries_.begin());
  if (!forgotten_ || forgotten_->operation < oldest.operation) forgotten_ = oldest;
  mailbox_.ctx().receives().fail_if(
      [&](const Receive& receive) {
        return receive.completion.listener == this &&
               receive.tag == mailbox_.tag_of(oldest.operation);
      },
      {FI_ECANCELED, "the operation is long over"});
}

std::optional<Notice> Failures::look_up(uint64_t operation) {
  // Long before the tags come round again.
  while (!entries_.empty() && operation > entries_.begin()->first + Mailbox::kNumbers / 4) {
    forget_oldest();
  }
  if (const auto found = entries_.find(operation); found != entries_.end()) {
    return found->second.notice;
  }
  if (closed_ && closed_by(operation)) return Notice{operation, closed_->error, closed_->culprit};
  if (!forgotten_ || operation > forgotten_->operation) return {};
  return Notice{operation, forgotten_->error, forgotten_->culprit};
}

// The context is null for the inbox. A drain has its operation's number plus one, and no pointer,
// because its entry may be forgotten while a message is still arriving.
void Failures::completed(void* context, int error, size_t size, uint64_t data) {
  if (!context) {
    const bool valid = error == 0 && size == sizeof inbox_ && inbox_.error > 0 &&
                       inbox_.error < 4096 && inbox_.culprit < mailbox_.size();
    const Inbox kind = data == Notice::kClosed ? Inbox::closing_notice : Inbox::notice;
    inbox_state_ = valid ? kind : Inbox::idle;
  } else if (const auto found = entries_.find(std::bit_cast<uint64_t>(context) - 1);
             found != entries_.end()) {
    found->second.draining = false;
  }
  mailbox_.ctx().defer(*this);
}

void Failures::run() {
  bool listening = false;
  succeeds([&] { listening = listen(); });
  if (!listening) mailbox_.ctx().defer(*this);
}

bool Failures::listen() {
  if (const bool closed = inbox_state_ == Inbox::closing_notice;
      closed || inbox_state_ == Inbox::notice) {
    if (closed && !closed_by(inbox_.operation)) closed_ = inbox_;
    record(inbox_);
    on_notice_(inbox_, closed);
    inbox_state_ = Inbox::idle;
  }
  // A receive may complete before it has been posted, so its state is set first.
  if (inbox_state_ == Inbox::idle) {
    inbox_state_ = Inbox::posted;
    if (!try_receive(mailbox_.notice_tag(), std::as_writable_bytes(std::span(&inbox_, 1)),
                     nullptr)) {
      inbox_state_ = Inbox::idle;
      return false;
    }
  }
  for (auto& [operation, entry] : entries_) {
    if (std::exchange(entry.draining, true)) continue;
    if (!try_receive(mailbox_.tag_of(operation), {}, std::bit_cast<void*>(operation + 1))) {
      entry.draining = false;
      return false;
    }
  }
  return true;
}

bool Failures::try_receive(uint64_t tag, MutableBytes room, void* context) noexcept {
  return succeeds([&] { mailbox_.receive({}, tag, room, {context, 0, this}); });
}

}  // namespace netshm::collectives
