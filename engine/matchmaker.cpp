#include "engine/matchmaker.hpp"

#include "engine/engine.hpp"

namespace netshm {

void Matchmaker::on_message(Channel& channel, const Head& head) {
  const Frame& frame = head.frame;
  void* owner_entry = nullptr;
  Receive* receive =
      queue_->owner ? queue_->owner->match(frame, head.ticket.size, *channel.peer, owner_entry)
                    : queue_->of(frame.kind).find_receive(frame.tag, channel.peer->names.index);
  if (!receive) return hold(channel, head, owner_entry);
  Inbound& sink = engine_.receiver.open(channel, frame, head.ticket);
  sink.purpose = Inbound::Purpose::receive;
  sink.receive = receive;
  sink.target = ReceiveQueue::assign(*receive, head.ticket.size);
  engine_.receiver.fill(sink, head);
}

void Matchmaker::hold(Channel& channel, const Head& head, void* owner_entry) {
  const bool offered = head.frame.flags & Frame::kOffer;
  Buffer payload;
  try {
    Budget::note_held(channel, head.frame.length);
    payload = payloads_.take(offered ? head.descriptor.size() : head.frame.length);
    messages_.reserve();
  } catch (const std::exception&) {
    if (owner_entry) queue_->owner->give_back(owner_entry);
    throw;
  }
  Unexpected& message = messages_.take();
  message.owner = this;
  message.peer = channel.peer;
  message.channel = &channel;
  message.frame = head.frame;
  message.ticket = head.ticket;
  message.payload = std::move(payload);
  ++message.peer->unexpected;
  channel.unexpected.push_back(message);

  if (offered) {
    copy_bytes(message.payload.data(), head.descriptor);
  } else {
    Inbound& sink = engine_.receiver.open(channel, head.frame, head.ticket);
    sink.frame.flags &= ~Frame::kTicketed;  // the answer waits for the match
    sink.purpose = Inbound::Purpose::unexpected;
    sink.unexpected = &message;
    sink.target = IoList(message.payload.bytes());
    message.arriving = &sink;
    engine_.receiver.fill(sink, head);
  }

  if (!owner_entry) return queue_->of(head.frame.kind).add(message);
  message.claimed = true;
  message.claim = owner_entry;
  queue_->owner->keep(message);
}

void Matchmaker::finish_unexpected(Inbound& sink, const Failure* failure) {
  Unexpected& message = *sink.unexpected;
  message.arriving = nullptr;
  if (failure) {
    message.error = failure->error;
  } else if (!(message.frame.flags & Frame::kTicketed)) {
    message.channel = nullptr;
    message.channel_hook.unlink();
  }
}

void Matchmaker::reserve() { engine_.receiver.reserve(); }

/// The sink through which the message's sender is still to be heard from or answered, if any.
Inbound* Matchmaker::resume(Unexpected& message) {
  if (!message.channel) return nullptr;
  Inbound* sink = message.arriving;
  if (!sink) sink = &engine_.receiver.open(*message.channel, message.frame, message.ticket);
  sink->frame = message.frame;
  sink->purpose = Inbound::Purpose::nothing;
  sink->target.clear();
  engine_.deputy.need(Deputy::Pace::slow);
  return sink;
}

void Matchmaker::deliver(Unexpected& message, Receive& receive) {
  if (message.channel) reserve();
  const IoList room = ReceiveQueue::assign(receive, message.ticket.size);
  const Bytes held = message.payload.bytes();
  const bool offered = message.frame.flags & Frame::kOffer;
  if (!offered && message.error == 0) {
    room.scatter(0, message.arriving ? held.first(message.arriving->received) : held);
  }

  if (Inbound* sink = resume(message)) {
    sink->purpose = Inbound::Purpose::receive;
    sink->receive = &receive;
    sink->target = room;
    if (offered) {
      engine_.receiver.fetch(*sink, held);
    } else if (!message.arriving) {
      engine_.receiver.finish(*sink);
    }
    engine_.sender.pump();  // the sender waits
  } else if (message.error != 0) {
    const Failure failure = engine_.blame(*message.peer, message.error, "it left in mid-message");
    complete(receive, message.frame, message.ticket.size, room, *message.peer, &failure);
  } else {
    complete(receive, message.frame, message.ticket.size, room, *message.peer, nullptr);
  }
  drop(message);
}

void Matchmaker::discard(Unexpected& message) {
  reserve();
  Inbound* sink = resume(message);
  if (sink && !message.arriving) engine_.receiver.finish(*sink);
  drop(message);
}

void Matchmaker::finish_receive(Inbound& sink, const Failure* failure) {
  const Peer& sender = *sink.channel->peer;
  std::optional<Failure> withdrawn;
  if (!failure && sink.error != 0) {
    failure = &withdrawn.emplace(engine_.blame(sender, sink.error, "it withdrew the message"));
  }
  complete(*sink.receive, sink.frame, sink.ticket.size, sink.target, sender, failure);
}

void Matchmaker::complete(Receive& receive, const Frame& frame, size_t size, const IoList& room,
                          const Peer& sender, const Failure* failure) {
  const CompletionContext ending = receive.ending;
  Completion entry = arrival_of(frame, ending.context);
  entry.size = failure ? 0 : room.size();
  entry.buffer = room.start();
  if (!entry.buffer) entry.buffer = receive.buffers.run_at(receive.used).data();
  entry.source = sender.names.source;
  void* const owner_entry = queue_->owner ? receive.owner_entry : nullptr;
  entry.flags |= queue_->release(receive);
  if (failure) {
    reporter_.receive_failed(ending, entry, *failure);
  } else if (room.size() == size) {
    reporter_.received(ending, entry, sender);
  } else {
    Failure truncated = engine_.blame(sender, FI_ETRUNC, "its message is longer than the buffer");
    truncated.overflow = size - room.size();
    reporter_.receive_failed(ending, entry, truncated);
  }
  // Last, because the owner may answer by reporting that a multi-receive buffer is free.
  if (owner_entry) queue_->owner->give_back(owner_entry);
}

void Matchmaker::drop(Unexpected& message) {
  Peer& peer = *message.peer;
  messages_.give_back(message);
  --peer.unexpected;
  engine_.peers.release_if_unused(peer);
}

void Matchmaker::orphan(Channel& channel, int error) {
  while (!channel.unexpected.empty()) {
    Unexpected& message = channel.unexpected.front();
    message.channel_hook.unlink();
    message.channel = nullptr;
    if (message.frame.flags & Frame::kOffer) message.error = error;
    if (message.error != 0 && !message.claimed) drop(message);
  }
}

void Matchmaker::clear() {
  messages_.for_each([this](Unexpected& message) { drop(message); });
}

}  // namespace netshm
