#include "engine/outstanding.hpp"

namespace netshm {

using Stage = Outbound::Stage;

bool Outstanding::has_room_for(bool is_inject, size_t copied) {
  const size_t most_injects = pools_.usual_size;
  if (has_room_in_stall() && !is_full()) return true;
  if (is_full()) {
    pools_.queue_warning.warn(
        "the limit on pending sends is reached: {} to one peer, or twice that in all; wait for "
        "some before you start more",
        pools_.queue_size);
  } else if (is_inject &&
             (injects_ >= most_injects || (pools_.injects >= 2 * most_injects && injects_ > 0))) {
    pools_.inject_warning.warn(
        "the limit on pending injects is reached: {} to one peer, or twice that in all; if the job "
        "hangs, raise FI_NET_STALL_LIMIT",
        most_injects);
  } else if (copied > 0 && !has_room_for_copies()) {
    pools_.copy_warning.warn(
        "the limit on injected data is reached: FI_NET_SEND_LIMIT is {} bytes, and "
        "FI_NET_STALL_LIMIT {}; if the job hangs, raise the latter",
        pools_.byte_limit, pools_.stall_limit);
  } else {
    return true;
  }
  return false;
}

void Outstanding::add_request(Outbound& op) {
  const size_t copied = BufferPool::footprint(op.copy.size());
  if (Outstanding* before = std::exchange(op.owner, this)) {
    op.session_hook.unlink();
    --before->pending_;
    before->injects_ -= op.is_queued_inject;
    before->copied_ -= copied;
  } else {
    pools_.injects += op.is_queued_inject;
  }
  injects_ += op.is_queued_inject;
  all_.push_back(op);
  ++pending_;
  copied_ += copied;
}

Outbound& Outstanding::add_response(uint64_t tag, Buffer&& room) {
  Outbound& response = pools_.outbounds.take();
  response.owner = this;
  response.frame = {.kind = Kind::response, .tag = tag};
  response.request.id = Pool<Outbound>::number_of(response);
  response.copy = std::move(room);
  all_.push_back(response);
  response_debt_ += rma_cost(response.copy.size()).requests;
  return response;
}

void Outstanding::on_started(const Outbound& op) {
  ++started_;
  if (op.unordered) ++(op.frame.kind == Kind::read ? unordered_reads_ : unordered_writes_);
}

void Outstanding::on_written(Outbound& op) {
  if (op.frame.flags & Frame::kHasId) {
    op.stage = Stage::awaiting;
  } else if (op.frame.flags & Frame::kConfirm) {
    op.stage = Stage::awaiting_in_order;
    in_order_.push_back(op);
  } else {
    op.stage = Stage::unacknowledged;
    if (op.held_by_path > 0) op.source.clear();
    if (!writer.path.completes_on_write) {
      if (!op.completes_when_copied()) return unacknowledged_.push_back(op);
      completed_end_ = op.end;
    }
    complete(op, 0);
  }
}

bool Outstanding::copy_source(Outbound& op) noexcept {
  const size_t size = op.source.size();
  const bool is_rts = op.frame.flags & Frame::kRts;
  const bool is_unread =
      op.stage == Stage::queued || (op.stage == Stage::awaiting && op.cleared == 0 && !op.exposed);
  // A frame that has begun can change its source, if the path copies what it takes of it.
  const bool is_being_copied = op.stage == Stage::writing && !is_rts &&
                               (op.held_by_path > 0 || writer.path.completes_on_write);
  if (!op.source.on_host()) return false;
  if (!is_unread && !is_being_copied) {
    if (is_rts || !path_may_hold(size)) return false;
    hold_in_path(op, size);
    writer.stop_reading(op, pools_.copies);
    op.source.clear();
    return writer.is_open();
  }
  const size_t footprint = BufferPool::footprint(size);
  if (!may_hold(footprint) || !succeeds([&] { op.copy = pools_.copies.take(size); })) {
    return false;
  }
  copied_ += footprint;
  op.source.gather(op.copy.data());
  op.source = IoList(op.copy.bytes());
  if (is_being_copied) writer.move_body(op.source);
  return true;
}

// What the path and the peer report.

void Outstanding::on_acknowledged(uint64_t position) {
  NETSHM_ASSERT(position >= acknowledged_ && position <= writer.position());
  acknowledged_ = position;
  while (!unacknowledged_.empty() && unacknowledged_.front().end <= position) {
    complete(unacknowledged_.front(), 0);
  }
}

void Outstanding::on_response_in_order(uint64_t count, int error, Bytes fetched) {
  heard = true;
  for (; count > 0; --count) {
    if (in_order_.empty()) throw Violation("a response to more requests than there were");
    Outbound& op = in_order_.front();
    const int own_error = count == 1 ? error : 0;
    const Bytes own_bytes = count == 1 ? fetched : Bytes();
    if (own_bytes.size() != (op.request.fetches && own_error == 0 ? op.request.size : 0))
      throw Violation("a response of the wrong size");
    op.result.scatter(0, own_bytes);
    complete(op, own_error);
  }
}

Outbound& Outstanding::awaiting(uint64_t id) {
  heard = true;
  Outbound* op = pools_.outbounds.find(id);
  // A reply that came before the acknowledgement would free a buffer that the path still reads.
  // Only a head start may be under way, which complete() sees to.
  if (!op || op->owner != this || op->stage != Stage::awaiting ||
      (op->end > delivered() && !op->is_in_head_start())) {
    throw Violation("a reply to nothing that waits for one");
  }
  op->peer_has_finished = true;
  return *op;
}

// Ending operations.

void Outstanding::complete(Outbound& op, int error) {
  if (op.is_in_head_start() && op.end > delivered()) writer.stop_reading(op, pools_.copies);
  if (error != 0) {
    const char* cause = error == FI_EACCES ? "no region with this key allows this access there"
                                           : cause_of(error, "the operation failed there");
    return fail(op, peer.failure(error, cause));
  }
  withdraw(op);  // first, as another thread may read the completion at once, and reuse the buffer
  if (op.completed) return drop(op);
  if (is_request(op.frame.kind)) {
    completions_.sent(op.completion, completion_flags(op.frame.kind, op.request.fetches),
                      op.request.size);
  } else if (op.completion.listener && op.error == 0) {
    op.completion.listener->completed(&op, 0, op.request.size, 0);
  }
  drop(op);
}

void Outstanding::complete_early(Outbound& op) {
  completions_.sent(op.completion, completion_flags(op.frame.kind, false), op.request.size);
  op.completed = true;
  op.completion.context = nullptr;  // the application may use it for something else now
  op.completion.flags = FI_INJECT | kSilent;
}

void Outstanding::fail(Outbound& op, const Failure& failure) {
  withdraw(op);
  if (is_request(op.frame.kind)) {
    completions_.send_failed(op.completion, completion_flags(op.frame.kind, op.request.fetches),
                             failure);
  }
  drop(op);
}

void Outstanding::withdraw(Outbound& op) {
  if (std::exchange(op.exposed, false)) writer.channel.transport.single_copier->withdraw(op);
}

void Outstanding::drop(Outbound& op) {
  if (op.repeats > 0) {
    --op.repeats;
    return;
  }
  NETSHM_ASSERT(op.owner == this && !op.exposed);
  NETSHM_ASSERT(op.stage != Stage::writing || !writer.busy());
  if (is_request(op.frame.kind)) {
    NETSHM_ASSERT(pending_ > 0 && started_ <= pending_);
    // Others may have waited for it.
    if (pending_ > started_ || op.unordered || op.holds_up_early_sends) writer.schedule();
    pools_.held_by_paths -= op.held_by_path;
    pools_.injects -= op.is_queued_inject;
    injects_ -= op.is_queued_inject;
    quiet_keepalives_ = 0;
    --pending_;
    started_ -= op.stage != Stage::queued;
    copied_ -= BufferPool::footprint(op.copy.size());
    if (op.unordered) --(op.frame.kind == Kind::read ? unordered_reads_ : unordered_writes_);
  } else {
    response_debt_ -= rma_cost(op.copy.size()).requests;
  }
  pools_.outbounds.give_back(op);
}

void Outstanding::cut(Outbound& op, int error) noexcept {
  if (op.stage == Stage::queued && is_request(op.frame.kind)) {
    return fail(op, Failure(error, "the operation was cancelled"));
  }
  withdraw(op);
  op.error = error;
  op.source.clear();
  op.result.clear();
  op.region_hook.unlink();
  op.early_hook.unlink();
  if (op.stage != Stage::queued) writer.stop_reading(op, pools_.copies);
}

void Outstanding::fail_all(const Failure& failure) {
  while (!all_.empty()) fail(all_.front(), failure);
  NETSHM_ASSERT(pending_ == 0 && started_ == 0 && copied_ == 0 && response_debt_ == 0);
  NETSHM_ASSERT(unordered_reads_ == 0 && unordered_writes_ == 0);
}

}  // namespace netshm
