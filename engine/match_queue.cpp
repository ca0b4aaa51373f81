#include "engine/match_queue.hpp"

#include <algorithm>

namespace netshm {
namespace {

// The one key of all receives whose mask is beyond kMostMasks. It cannot collide with a real key,
// whose value has zeros wherever its mask has ones.
constexpr IndexKey kOtherMasks{UINT64_MAX, UINT64_MAX};

IndexKey source_key_of(const Receive& receive) { return {receive.source}; }

fi_addr_t sender_of(const Unexpected& message) { return message.peer->names.index; }

}  // namespace

Receive* MatchQueue::search_receives(uint64_t tag, fi_addr_t sender) noexcept {
  const bool again = std::exchange(last_search_, {tag, sender}) == std::pair(tag, sender);
  if (!again) passed_.clear();
  if (Receive* passed = passed_.entry()) {
    const auto next = std::next(receives_.iterator_to(*passed));
    if (next == receives_.end()) return nullptr;
    if (next->accepts(tag, sender)) return &*next;
  }
  bool was_long = false;  // a short search needs no bookmark, and so allocates nothing
  Receive* found = search_queue(
      receives_, [&](const Receive& receive) { return receive.accepts(tag, sender); },
      [&] {
        was_long = true;
        return look_up_receive(tag, sender);
      });
  try {
    if (again && was_long)
      passed_.mark(*std::prev(found ? receives_.iterator_to(*found) : receives_.end()));
  } catch (const std::bad_alloc&) {
    // Without a bookmark it is only slower.
  }
  return found;
}

Receive* MatchQueue::look_up_receive(uint64_t tag, fi_addr_t sender) {
  // Receives are indexed from the front, so if the first is not, no mask is in use any more.
  if (!receives_by_tag_.contains(receives_.front())) masks_.clear();
  receives_by_tag_.catch_up(receives_, [this](const Receive& receive) {
    if (std::ranges::find(masks_, receive.ignore) == masks_.end()) {
      if (masks_.size() == kMostMasks) return kOtherMasks;
      masks_.push_back(receive.ignore);
    }
    return IndexKey{receive.tag & ~receive.ignore, receive.ignore, receive.source};
  });

  const IndexNode* oldest = nullptr;
  const auto consider = [&](const IndexKey& key) {
    const auto* chain = receives_by_tag_.find(key);
    if (!chain) return;
    for (const IndexNode& node : *chain) {
      if (oldest && node.age >= oldest->age) break;
      if (LazyIndex<Receive>::entry_of(node).accepts(tag, sender)) oldest = &node;
    }
  };
  for (const uint64_t mask : masks_) {
    consider({tag & ~mask, mask, sender});
    consider({tag & ~mask, mask, FI_ADDR_UNSPEC});
  }
  consider(kOtherMasks);
  return oldest ? &LazyIndex<Receive>::entry_of(*oldest) : nullptr;
}

MatchQueue::MessageIndex* MatchQueue::index_for(uint64_t ignore, bool directed) {
  MessageIndex* unused = nullptr;
  for (const auto& each : message_indices_) {
    if (each->ignore == ignore && each->directed == directed) return each.get();
    if (!each->index.contains(messages_.front())) unused = each.get();
  }
  if (!unused) {
    if (message_indices_.size() == kMostMessageIndices) return nullptr;
    unused = message_indices_.emplace_back(std::make_unique<MessageIndex>()).get();
  }
  unused->ignore = ignore;
  unused->directed = directed;
  return unused;
}

Unexpected* MatchQueue::search_messages(const Pattern& receive) noexcept {
  const auto accepted = [&](const Unexpected& message) {
    return receive.accepts(message.frame.tag, sender_of(message));
  };
  return search_queue(messages_, accepted, [&]() -> std::optional<Unexpected*> {
    const bool directed = receive.source != FI_ADDR_UNSPEC;
    MessageIndex* view = index_for(receive.ignore, directed);
    if (!view) return {};
    view->index.catch_up(messages_, [&](const Unexpected& message) {
      return IndexKey{message.frame.tag & ~receive.ignore, 0,
                      directed ? sender_of(message) : FI_ADDR_UNSPEC};
    });
    return view->index.oldest({receive.tag & ~receive.ignore, 0, receive.source});
  });
}

Receive* MatchQueue::find_posted(const void* context) noexcept {
  return receives_by_context_.search(receives_, IndexKey::of(context), [](const Receive& receive) {
    return IndexKey::of(receive.completion.context);
  });
}

Receive* MatchQueue::find_directed(fi_addr_t source) noexcept {
  return receives_by_source_.search(receives_, {source}, source_key_of);
}

void MatchQueue::list_sources(std::vector<fi_addr_t>& sources) {
  receives_by_source_.catch_up(receives_, source_key_of);
  receives_by_source_.for_each_key([&](const IndexKey& key) {
    if (key.value != FI_ADDR_UNSPEC) sources.push_back(key.value);
  });
}

Unexpected* MatchQueue::find_claimed(const void* context) noexcept {
  return claimed_by_context_.search(claimed_, IndexKey::of(context), [](const Unexpected& message) {
    return IndexKey::of(message.claim);
  });
}

Unexpected* MatchQueue::find_unanswered(const Receiver& receiver, uint64_t id) noexcept {
  const auto key_of = [](const Unexpected& message) {
    const bool is_unanswered = message.receiver && message.frame.flags & Frame::kHasId;
    return is_unanswered ? IndexKey::of(message.receiver, message.request.id) : IndexKey{};
  };
  const IndexKey key = IndexKey::of(&receiver, id);
  Unexpected* found = messages_by_id_.search(messages_, key, key_of);
  if (!found || key_of(*found) == key) return found;
  // Its channel has ended since it was indexed, and another has taken that receiver's place.
  sources_changed();
  return messages_by_id_.search(messages_, key, key_of);
}

void MatchQueue::claim(Unexpected& message, void* context) {
  remove(message);
  message.claimed = true;
  message.claim = context;
  claimed_.push_back(message);
}

void MatchQueue::sources_changed() {
  for (Unexpected& message : messages_) message.index_nodes.reset();
}

}  // namespace netshm
