#include "engine/matcher.hpp"

namespace netshm {
namespace {

// A long message that comes just ahead of its receive is worth a copy. A backlog of them is not.
constexpr size_t kMostBytesBeforeHeadStart = 4 * kMiB;

ReceiveOwner::Message for_owner(const Head& head, const Peer& sender) {
  const Frame& frame = head.frame;
  return {frame.kind == Kind::tagged, head.request.size, frame.tag,
          frame.flags & Frame::kCqData ? std::optional(frame.data) : std::nullopt,
          sender.names.source};
}

}  // namespace

void Matcher::on_message(Receiver& receiver, const Head& head, bool may_buffer) {
  const Frame& frame = head.frame;
  ReceiveOwner::Entry entry;
  if (queue_->owner() && frame.kind != Kind::collective) {
    queue_->reserve();  // a receive that the owner has given out cannot be given back
    entry = queue_->owner()->match(for_owner(head, receiver.peer()));
  }
  Receive* receive =
      entry.matched ? &queue_->receive_for(frame.kind, entry) : match(frame, receiver.peer());
  if (!receive) {
    const std::optional<int> refusal = refusal_of(frame, receiver.peer());
    if (!refusal) return hold(receiver, head, may_buffer, entry.handle);
    Inbound& nowhere = receiver.open(frame, head.request, nullptr);
    nowhere.error = *refusal;
    return receiver.fill(nowhere, head);
  }

  Inbound& sink = receiver.open(frame, head.request, this);
  sink.receive = receive;
  sink.target = ReceiveQueue::assign(*receive, head.request.size);
  receiver.fill(sink, head);
}

void Matcher::on_cancel(const Receiver& receiver, const Frame& frame) {
  if (frame.data >= kMatchKinds) throw Violation("a cancellation of what is no message");
  Unexpected* message = matching_->of(Kind(frame.data)).find_unanswered(receiver, frame.tag);
  if (message) refuse(*message, FI_ECANCELED);
}

std::optional<int> Matcher::refusal_of(const Frame& frame, const Peer& sender) {
  if (refuses_all_) return FI_ECONNRESET;
  if (frame.kind != Kind::collective) return {};
  if (frame.tag & CollectiveScreen::kNotice) {
    if (screen) screen->on_notice(frame, sender);
    return 0;
  }
  return screen ? screen->refusal_of(frame, sender) : std::nullopt;
}

void Matcher::refuse_all() {
  refuses_all_ = true;
  held_.messages.for_each([this](Unexpected& message) { refuse(message, FI_ECONNRESET); });
}

void Matcher::screen_held() {
  matching_->of(Kind::collective).for_each_message([this](Unexpected& message) {
    if (const auto refusal = refusal_of(message.frame, *message.peer)) refuse(message, *refusal);
  });
}

/// The message is in no queue yet.
[[gnu::always_inline]] inline Unexpected& Matcher::keep(const Frame& frame,
                                                        const RequestHeader& request, Peer& sender,
                                                        Buffer&& payload) {
  Unexpected& message = held_.messages.take();
  message.holder = this;
  message.peer = &sender;
  message.frame = frame;
  message.request = request;
  message.payload = std::move(payload);
  ++sender.unexpected;
  ++held_.arrivals;
  return message;
}

bool Matcher::hold_whole(const Frame& frame, Bytes payload, Peer& sender) noexcept try {
  if (queue_->owner() || refuses_all_ || frame.kind == Kind::collective) return false;
  Buffer copy = held_.payloads.take(payload.size());
  copy_bytes(copy.data(), payload);
  matching_->of(frame.kind).add(keep(frame, {.size = payload.size()}, sender, std::move(copy)));
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

void Matcher::hold(Receiver& receiver, const Head& head, bool may_buffer, void* owner_entry) {
  const bool rts = head.frame.flags & Frame::kRts;
  const bool has_head_start = rts && head.frame.length > 0;
  if (has_head_start && held_.bytes() >= kMostBytesBeforeHeadStart) may_buffer = false;
  const bool at_sender = rts && !may_buffer;
  Buffer payload;
  try {
    payload = held_.payloads.take(at_sender ? head.descriptor.size() : head.request.size);
    held_.messages.reserve();
  } catch (const std::exception&) {
    if (owner_entry) queue_->owner()->give_back(owner_entry);
    throw;
  }
  Unexpected& message = keep(head.frame, head.request, receiver.peer(), std::move(payload));
  message.receiver = &receiver;
  message.at_sender = at_sender;
  receiver.unexpected.push_back(message);

  if (at_sender) {
    copy_bytes(message.payload.data(), head.descriptor);
    receiver.skip(head);
  } else {
    Inbound& sink = receiver.open(head.frame, head.request, this);
    // The sender gets one response: from the sink when the bytes are here, or, for an eager message
    // with FI_MATCH_COMPLETE, from the later match.
    (rts ? message.frame : sink.frame).flags &= ~Frame::kHasId;
    sink.unexpected = &message;
    sink.target = IoList(message.payload.bytes());
    message.arriving = &sink;
    rts && !has_head_start ? receiver.fetch(sink, {}) : receiver.fill(sink, head);
  }
  if (!owner_entry) return matching_->of(head.frame.kind).add(message);
  message.claimed = true;
  message.claim = owner_entry;
  queue_->owner()->keep(owner_entry, for_owner(head, *message.peer), &message);
}

void Matcher::finished(Inbound& sink, const Failure* failure) {
  const Peer& sender = sink.receiver->peer();
  if (sink.receive) {
    std::optional<Failure> withdrawn;
    if (!failure && sink.error != 0) {
      failure = &withdrawn.emplace(
          sender.failure(sink.error, cause_of(sink.error, "it withdrew the message")));
    }
    return complete(*sink.receive, sink.frame, sink.request.size, sink.target, sender, failure);
  }
  Unexpected& message = *sink.unexpected;
  message.arriving = nullptr;
  message.error = failure ? failure->error : sink.error;
  if (message.error != 0 && !message.claimed) return drop(message);
  if (message.error == 0 && message.frame.flags & Frame::kHasId) return;
  message.receiver = nullptr;
  message.session_hook.unlink();
}

void Matcher::reserve(Unexpected& message) {
  if (message.receiver) message.receiver->reserve();
}

void Matcher::watch_sources() { progress_.start_timer(ProgressHandler::Timer::keepalive); }

/// Returns the sink through which the message's bytes still arrive or its sender gets its response.
/// Null if the message needs neither.
Inbound* Matcher::resume(Unexpected& message) {
  if (!message.receiver) return nullptr;
  Inbound* sink = message.arriving;
  if (!sink) {
    sink = &message.receiver->open(message.frame, message.request, nullptr);
  } else {
    sink->frame.flags |= message.frame.flags & Frame::kHasId;
  }
  sink->consumer = nullptr;
  sink->target.clear();
  // Posting a receive does not call Context::leave(), so we ask for the progress thread here.
  progress_.need(ProgressHandler::Pace::slow);
  watch_sources();
  return sink;
}

void Matcher::deliver(Unexpected& message, Receive& receive) {
  const Bytes held = message.payload.bytes();
  if (!message.receiver && message.error == 0 && held.size() < receive.plain_below &&
      receive.queued() && matching_ == queue_) [[likely]] {
    copy_bytes(receive.place, held);
    Completion entry = arrival_of(message.frame, receive.completion.context);
    entry.size = held.size();
    entry.buffer = receive.place;
    completions_.received(receive.completion, entry, *message.peer);
    queue_->fill_plainly(receive, held.size());
    return drop(message);
  }
  reserve(message);
  const IoList room = ReceiveQueue::assign(receive, message.request.size);
  if (!message.at_sender && message.error == 0) {
    const Bytes arrived = message.arriving ? held.first(message.arriving->received) : held;
    if (!succeeds([&] { hmem::scatter(room, arrived); })) message.error = hmem::kCopyFailed;
  }
  if (Inbound* sink = resume(message)) {
    Receiver& receiver = *message.receiver;
    sink->consumer = this;
    sink->receive = &receive;
    sink->target = room;
    if (sink->error == 0) sink->error = message.error;
    if (message.at_sender) {
      receiver.fetch(*sink, held);
    } else if (!message.arriving) {
      receiver.finish(*sink);
    }
    drop(message);
    receiver.responder.writer.source.pump();  // the peer waits for this CTS or response
    return;
  }
  std::optional<Failure> failure;
  if (message.error != 0) {
    failure =
        message.peer->failure(message.error, cause_of(message.error, "it left in mid-message"));
  }
  complete(receive, message.frame, message.request.size, room, *message.peer,
           failure ? &*failure : nullptr);
  drop(message);
}

/// A sender that waits for a response gets `error`, which may be 0.
void Matcher::refuse(Unexpected& message, int error) {
  reserve(message);
  if (Inbound* sink = resume(message)) {
    if (sink->error == 0) sink->error = error;
    if (!message.arriving) message.receiver->finish(*sink);
  }
  drop(message);
}

void Matcher::complete(Receive& receive, const Frame& frame, size_t size, const IoList& room,
                       const Peer& sender, const Failure* failure) {
  const CompletionContext completion = receive.completion;
  Completion entry = arrival_of(frame, completion.context);
  entry.size = failure ? 0 : room.size();
  entry.buffer = room.start();
  if (!entry.buffer) entry.buffer = receive.room().buffers.run_at(receive.room().used).data();
  entry.source = sender.names.source;
  void* const owner_entry = queue_->owner() ? receive.owner_entry : nullptr;
  entry.flags |= queue_->release(receive);

  const CompletionWriter* heir = matching_ == queue_ ? nullptr : queue_->completions();
  const CompletionWriter& writer = heir ? *heir : completions_;
  if (failure) {
    writer.receive_failed(completion, entry, *failure);
  } else if (room.size() == size) {
    writer.received(completion, entry, sender);
  } else {
    Failure truncated = sender.failure(FI_ETRUNC, "its message is longer than the buffer");
    truncated.overflow = size - room.size();
    writer.receive_failed(completion, entry, truncated);
  }
  // Last, because the owner may answer by reporting that a multi-receive buffer is free.
  if (owner_entry) queue_->owner()->give_back(owner_entry);
}

void Matcher::drop(Unexpected& message) {
  Peer& peer = *message.peer;
  held_.messages.give_back(message);
  NETSHM_ASSERT(peer.unexpected > 0);
  --peer.unexpected;
  peers_.release_if_unused(peer);
}

void Matcher::orphan(Receiver& receiver, int error) {
  while (!receiver.unexpected.empty()) {
    Unexpected& message = receiver.unexpected.front();
    NETSHM_ASSERT(!message.arriving);
    message.session_hook.unlink();
    message.receiver = nullptr;
    if (!message.at_sender) continue;
    message.error = error;
    if (!message.claimed) drop(message);
  }
}

void Matcher::withdraw(ReceiveQueue& instead) {
  if (std::exchange(matching_, &instead) == &instead) return;
  queue_->leave(*this);
  held_.messages.for_each([](Unexpected& message) {
    if (!message.claimed) MatchQueue::remove(message);
  });
}

void Matcher::clear() {
  held_.messages.for_each([this](Unexpected& message) { drop(message); });
}

}  // namespace netshm
