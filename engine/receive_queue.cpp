#include "engine/receive_queue.hpp"

#include <algorithm>

namespace netshm {

ReceiveQueue::ReceiveQueue(size_t size, std::unique_ptr<ReceiveOwner> owner)
    : size_(size), kept_owner_(std::move(owner)), owner_(kept_owner_.get()) {
  if (owner_) owner_->attach(owners_calls_);
}

const CompletionWriter* ReceiveQueue::completions() const {
  if (own_completions) return own_completions;
  return holders_.empty() ? nullptr : &holders_.front()->completions();
}

IoList ReceiveQueue::assign(Receive& receive, size_t size) {
  Receive::Room& room = receive.room();
  const IoList part = room.buffers.slice(room.used, size);
  receive.use(part.size());
  ++room.filling;
  const size_t left = room.buffers.size() - room.used;
  if (!receive.takes_many() || left == 0 || left < room.minimum) MatchQueue::remove(receive);
  return part;
}

uint64_t ReceiveQueue::release(Receive& receive) {
  if (--receive.room().filling > 0 || receive.queued()) return 0;
  const uint64_t flags = receive.completion.flags & FI_MULTI_RECV;
  destroy(receive);
  return flags;
}

int ReceiveQueue::refuse() {
  full_warning_.warn("the limit on posted receives is reached: {}; post fewer at a time", size_);
  return -FI_EAGAIN;
}

int ReceiveQueue::satisfy(Receive& receive, Unexpected* message) {
  MatchQueue& queue = of(receive.kind);
  const uint32_t number = receives_.number_of(receive);
  queue.add(receive);
  try {
    do {
      message->holder->deliver(*message, receive);
      if (!receives_.find(number) || !receive.queued()) break;
    } while ((message = queue.find_message(receive)));  // a multi-receive buffer takes more
  } catch (const std::bad_alloc&) {
    if (receive.room().used == 0 && !receive.is_filling()) {
      destroy(receive);
      throw;
    }
    fail(receive, Failure(FI_ENOMEM, "out of memory"));
  }
  return 0;
}

void ReceiveQueue::report_peek(const Request& request, const Unexpected& message) {
  const CompletionWriter& writer = message.holder->completions();
  if (!writer.rx.queue) return;
  Completion entry = arrival_of(message.frame, request.completion.context);
  entry.size = message.request.size;
  writer.write_arrival(entry, *message.peer);
}

int ReceiveQueue::peek(const Request& request, fi_addr_t source) {
  const uint64_t flags = request.completion.flags;
  if (!(flags & FI_PEEK)) return take_claimed(request);
  Unexpected* message = of(request.kind).find_message({source, request.tag, request.ignore});
  if (!message) {
    peeked_in_vain_ = true;
    const CompletionWriter* own = completions();
    if (!own || !own->rx.queue) return -FI_ENOCQ;
    // No error data: some callers read this routine answer into an entry that they never cleared,
    // whose err_data then points anywhere.
    own->rx.queue->write_error({.context = request.completion.context,
                                .flags = FI_RECV | message_flag(request.kind),
                                .tag = request.tag},
                               Failure(FI_ENOMSG, 0, {}));
    return 0;
  }
  message->holder->reserve(*message);
  report_peek(request, *message);
  if (flags & FI_DISCARD) {
    message->holder->discard(*message);
  } else if (flags & FI_CLAIM) {
    of(request.kind).claim(*message, request.completion.context);
  }
  return 0;
}

int ReceiveQueue::take_claimed(const Request& request) {
  Unexpected* found = of(request.kind).find_claimed(request.completion.context);
  if (!found) netshm::fail(FI_EINVAL, "FI_CLAIM: this context has claimed nothing");
  Unexpected& message = *found;
  message.holder->reserve(message);
  if (request.completion.flags & FI_DISCARD) {
    report_peek(request, message);
    message.holder->discard(message);
  } else {
    message.holder->deliver(message, make(request.kind, {}, request.completion,
                                          IoList(request.data, request.data_places)));
  }
  return 0;
}

void ReceiveQueue::fail(Receive& receive, const Failure& failure) {
  MatchQueue::remove(receive);
  if (receive.is_filling()) return;  // the last message into this multi-receive buffer releases it
  const CompletionContext completion = receive.completion;
  const Completion entry{
      .context = completion.context,
      .flags = FI_RECV | message_flag(receive.kind) | (completion.flags & FI_MULTI_RECV),
      .tag = receive.tag,
      .source = receive.source};
  destroy(receive);
  if (const CompletionWriter* own = completions()) own->receive_failed(completion, entry, failure);
}

bool ReceiveQueue::cancel(void* context) {
  Receive* receive = of(Kind::tagged).find_posted(context);
  if (!receive) receive = of(Kind::message).find_posted(context);
  if (receive) fail(*receive, Failure(FI_ECANCELED, "the receive was cancelled"));
  return receive != nullptr;
}

void ReceiveQueue::fail_directed(fi_addr_t source, Time posted_before, const Failure& failure) {
  for (MatchQueue& queue : queues_) {
    for (Receive* oldest; (oldest = queue.find_directed(source)) && oldest->posted < posted_before;)
      fail(*oldest, failure);
  }
}

void ReceiveQueue::fail_collective(fi_addr_t source, const Failure& failure) {
  while (Receive* receive = of(Kind::collective).find_directed(source)) fail(*receive, failure);
}

void ReceiveQueue::fail_collective_if(const std::function<bool(const Receive&)>& chosen,
                                      const Failure& failure) {
  of(Kind::collective).for_each_receive([&](Receive& receive) {
    if (chosen(receive)) fail(receive, failure);
  });
}

void ReceiveQueue::clear_queued() {
  for (MatchQueue& queue : queues_) {
    queue.for_each_receive([this](Receive& receive) {
      MatchQueue::remove(receive);
      if (!receive.is_filling()) destroy(receive);  // else its last message does
    });
  }
}

void ReceiveQueue::forget(const Listener& listener) {
  receives_.for_each([&](Receive& receive) {
    if (receive.completion.listener == &listener) receive.completion.listener = &null_listener;
  });
}

void ReceiveQueue::sources_changed() {
  if (owner_) return owner_->sources_changed();
  for (MatchQueue& queue : queues_) {
    queue.sources_changed();
    queue.for_each_message([&](Unexpected& message) {
      if (Receive* receive = queue.find_receive(message.frame.tag, message.peer->names.index)) {
        message.holder->deliver(message, *receive);
      }
    });
  }
}

void ReceiveQueue::watch_sources() {
  directed_lately_ = true;
  for (MessageHolder* holder : holders_) holder->watch_sources();
}

std::optional<std::vector<fi_addr_t>> ReceiveQueue::awaited_sources() {
  std::vector<fi_addr_t> sources;
  for (MatchQueue& queue : queues_) queue.list_sources(sources);
  if (!std::exchange(directed_lately_, !sources.empty()) && sources.empty()) return {};
  return sources;
}

Receive& ReceiveQueue::receive_for(Kind kind, const ReceiveOwner::Entry& entry) {
  Receive& receive =
      make(kind, {}, {entry.context, entry.flags}, IoList(entry.buffers, entry.places));
  receive.owner_entry = entry.handle;
  return receive;
}

void ReceiveQueue::OwnersCalls::start(void* held, const ReceiveOwner::Entry& receive) {
  const Lock::Guard guard(queue.lock);
  if (!queue.owner_) netshm::fail(FI_EOPBADSTATE, "this message was dropped with its endpoint");
  auto& message = *static_cast<Unexpected*>(held);
  message.holder->reserve(message);
  message.holder->deliver(message, queue.receive_for(message.frame.kind, receive));
}

void ReceiveQueue::OwnersCalls::discard(void* held) {
  const Lock::Guard guard(queue.lock);
  auto* message = static_cast<Unexpected*>(held);
  if (queue.owner_) message->holder->discard(*message);
}

fi_addr_t ReceiveQueue::OwnersCalls::source_of(const void* held) const {
  return static_cast<const Unexpected*>(held)->peer->names.source;
}

}  // namespace netshm
