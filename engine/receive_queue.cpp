#include "engine/receive_queue.hpp"

#include <algorithm>

#include "engine/engine.hpp"

namespace netshm {

const Reporter* ReceiveQueue::reporter() const {
  if (own_reporter) return own_reporter;
  return engines_.empty() ? nullptr : &engines_.front()->reporter;
}

IoList ReceiveQueue::assign(Receive& receive, size_t size) {
  const IoList room = receive.buffers.slice(receive.used, size);
  receive.used += room.size();
  ++receive.filling;
  const size_t left = receive.buffers.size() - receive.used;
  if (!(receive.ending.flags & FI_MULTI_RECV) || left == 0 || left < receive.minimum) {
    MatchQueue::remove(receive);
  }
  return room;
}

uint64_t ReceiveQueue::release(Receive& receive) {
  if (--receive.filling > 0 || receive.age_hook.is_linked()) return 0;
  const uint64_t flags = receive.ending.flags & FI_MULTI_RECV;
  destroy(receive);
  return flags;
}

int ReceiveQueue::satisfy(Receive& receive, Unexpected* message) {
  MatchQueue& queue = of(receive.kind);
  const uint32_t number = receives_.number_of(receive);
  queue.add(receive);
  try {
    do {
      message->owner->deliver(*message, receive);
      if (!receives_.find(number) || !receive.age_hook.is_linked()) break;
    } while ((message = queue.find_message(receive)));  // a multi-receive buffer takes more
  } catch (const std::bad_alloc&) {
    if (receive.used == 0 && receive.filling == 0) {
      destroy(receive);
      throw;
    }
    fail(receive, Failure(FI_ENOMEM, "out of memory"));
  }
  return 0;
}

void ReceiveQueue::report_probe(const Request& request, const Unexpected& message) {
  const Reporter& reporter = message.owner->reporter();
  if (!reporter.rx.queue) return;
  Completion entry = arrival_of(message.frame, request.ending.context);
  entry.size = message.ticket.size;
  reporter.write_arrival(entry, *message.peer);
}

int ReceiveQueue::probe(const Request& request, fi_addr_t source) {
  const uint64_t flags = request.ending.flags;
  if (!(flags & FI_PEEK)) return take_claimed(request);
  Receive pattern;
  pattern.tag = request.tag;
  pattern.ignore = request.ignore;
  pattern.source = source;
  Unexpected* message = of(request.kind).find_message(pattern);
  if (!message) {
    const Reporter* own = reporter();
    if (!own || !own->rx.queue) return -FI_ENOCQ;
    // No error data: some callers read this routine answer into an entry that they never cleared,
    // whose err_data then points anywhere.
    own->rx.queue->write_error({.context = request.ending.context,
                                .flags = FI_RECV | completion_flags(request.kind),
                                .tag = request.tag},
                               Failure(FI_ENOMSG, 0, {}));
    return 0;
  }
  message->owner->reserve();
  report_probe(request, *message);
  if (flags & FI_DISCARD) {
    message->owner->discard(*message);
  } else if (flags & FI_CLAIM) {
    MatchQueue::remove(*message);
    message->claimed = true;
    message->claim = request.ending.context;
    claimed_.push_back(*message);
  }
  return 0;
}

int ReceiveQueue::take_claimed(const Request& request) {
  const auto found = std::ranges::find(claimed_, request.ending.context, &Unexpected::claim);
  if (found == claimed_.end())
    netshm::fail(FI_EINVAL, "FI_CLAIM: this context has claimed nothing");
  Unexpected& message = *found;
  message.owner->reserve();
  if (request.ending.flags & FI_DISCARD) {
    report_probe(request, message);
    message.owner->discard(message);
  } else {
    message.owner->deliver(message, make(request.kind, request.data, request.ending));
  }
  return 0;
}

void ReceiveQueue::fail(Receive& receive, const Failure& failure) {
  MatchQueue::remove(receive);
  if (receive.filling > 0) return;  // the last message into this multi-receive buffer releases it
  const CompletionContext ending = receive.ending;
  const Completion entry{
      .context = ending.context,
      .flags = FI_RECV | completion_flags(receive.kind) | (ending.flags & FI_MULTI_RECV),
      .tag = receive.tag,
      .source = receive.source};
  destroy(receive);
  if (const Reporter* own = reporter()) own->receive_failed(ending, entry, failure);
}

int ReceiveQueue::cancel(void* context) {
  const auto cancel_if_chosen = [&](Receive& receive) {
    if (receive.ending.context != context) return false;
    fail(receive, Failure(FI_ECANCELED, "the receive was cancelled"));
    return true;
  };
  // Too late, or never posted: fi_cancel(3) has the operation's own completion tell.
  if (!of(Kind::tagged).any_receive(cancel_if_chosen)) {
    of(Kind::message).any_receive(cancel_if_chosen);
  }
  return 0;
}

void ReceiveQueue::fail_if(const std::function<bool(const Receive&)>& chosen,
                           const Failure& failure) {
  for (MatchQueue& queue : queues_) {
    queue.any_receive([&](Receive& receive) {
      if (chosen(receive)) fail(receive, failure);
      return false;
    });
  }
}

void ReceiveQueue::clear() {
  receives_.for_each([this](Receive& receive) { destroy(receive); });
}

void ReceiveQueue::sources_changed() {
  if (owner) return owner->sources_changed();
  for (MatchQueue& queue : queues_) {
    std::vector<Unexpected*> messages;
    queue.any_message([&](Unexpected& message) {
      messages.push_back(&message);
      return false;
    });
    for (Unexpected* message : messages) {
      if (Receive* receive = queue.find_receive(message->frame.tag, message->peer->names.index)) {
        message->owner->deliver(*message, *receive);
      }
    }
  }
}

void ReceiveQueue::watch_sources() {
  directed_lately_ = true;
  for (Engine* engine : engines_) engine->deputy.keep_watch();
}

std::optional<std::vector<fi_addr_t>> ReceiveQueue::awaited_sources() {
  std::vector<fi_addr_t> sources;
  receives_.for_each([&](const Receive& receive) {
    if (receive.age_hook.is_linked() && receive.source != FI_ADDR_UNSPEC) {
      sources.push_back(receive.source);
    }
  });
  if (!std::exchange(directed_lately_, !sources.empty()) && sources.empty()) return {};
  std::ranges::sort(sources);
  sources.erase(std::unique(sources.begin(), sources.end()), sources.end());
  return sources;
}

}  // namespace netshm
