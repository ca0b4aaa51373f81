#include "prov_efa_like/reliable/stream_sender.hpp"

namespace netshm::net {

constexpr size_t kMostCopiedBytes = kStreamWindow;  // of all connections of a context

void StreamSender::establish(uint64_t offset) {
  first_offset_ = offset - acked_;
  next_ = acked_;
  if (state_) state_->packets.forget();
}

size_t StreamSender::write(Bytes head, Bytes body, bool zero_copy, size_t backlog_limit) noexcept {
  if (state_ && (unsent() >= backlog_limit || device_state_.copies.in_use() >= kMostCopiedBytes))
    return 0;
  try {
    if (!state_) {
      state_ = device_state_.take_unacknowledged();
      state_->bytes.start_at(acked_);
      state_->since = kNever;  // until on_transmit()
    }
    state_->bytes.append(head, zero_copy ? Bytes() : body, zero_copy ? body : Bytes());
    return head.size() + body.size();
  } catch (const std::bad_alloc&) {
    if (state_ && state_->bytes.empty()) state_.reset();
    return 0;
  }
}

void StreamSender::end_zero_copy() {
  if (state_) state_->bytes.end_zero_copy();
}

void StreamSender::release_before(uint64_t position) {
  NETSHM_ASSERT(state_ && position <= next_);
  if (position <= acked_) return;
  acked_ = position;
  state_->bytes.release_before(acked_);
  if (state_->bytes.empty()) device_state_.give_back(std::move(state_));
}

}  // namespace netshm::net
