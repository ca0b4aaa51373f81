#include "engine/match_queue.hpp"

#include <bit>

namespace netshm {
namespace {

constexpr int kMostUnhashedBits = 4;
constexpr size_t kFewestBuckets = 64;
// Stepping over this many fresh entries is cheaper than hashing them.
constexpr size_t kShortSearch = 8;

template <class Entries, class Accept>
auto* first_of(Entries& entries, Accept&& accept, size_t most = SIZE_MAX) {
  for (auto& entry : entries) {
    if (most-- == 0) break;
    if (accept(entry)) return &entry;
  }
  return static_cast<typename Entries::pointer>(nullptr);
}

template <class Entries>
bool is_short(const Entries& entries) {
  auto next = entries.begin();
  for (size_t steps = 0; steps < kShortSearch && next != entries.end(); ++steps) ++next;
  return next == entries.end();
}

fi_addr_t sender_of(const Unexpected& message) { return message.peer->names.index; }

}  // namespace

size_t MatchQueue::bucket(uint64_t tag, fi_addr_t source) const {
  constexpr uint64_t kGolden = 0x9e37'79b9'7f4a'7c15;
  const uint64_t key = (tag & ~unhashed_bits_) + source * kGolden;
  return (key ^ key >> 32) * kGolden >> (std::countl_zero(receives_.size()) + 1);
}

void MatchQueue::rehash() {
  for (Receive& receive : hashed_receives_) receive.hash_hook.unlink();
  for (Unexpected& message : hashed_messages_) {
    message.tag_hook.unlink();
    message.source_hook.unlink();
  }
  fresh_receives_.splice(fresh_receives_.begin(), hashed_receives_);
  fresh_messages_.splice(fresh_messages_.begin(), hashed_messages_);
}

/// Returns whether the hashed entries have become fresh.
bool MatchQueue::adapt_mask(uint64_t ignore) {
  const uint64_t wider = unhashed_bits_ | ignore;
  if (wider == unhashed_bits_ || std::popcount(wider) > kMostUnhashedBits) return false;
  unhashed_bits_ = wider;
  rehash();
  return true;
}

/// Sizes the table, which may rehash. Returns false if there is no memory for any table.
bool MatchQueue::prepare_table() {
  if (hashed_since_sizing_ < 2 * receives_.size()) return true;
  hashed_since_sizing_ = 0;
  const size_t entries = std::max(hashed_receives_.size(), hashed_messages_.size());
  const size_t wanted = std::max(kFewestBuckets, std::bit_ceil(entries));
  if (wanted <= receives_.size()) return true;
  try {
    decltype(receives_) receives(2 * wanted);
    decltype(messages_by_tag_) by_tag(2 * wanted);
    decltype(messages_by_source_) by_source(2 * wanted);
    rehash();
    receives_.swap(receives);
    messages_by_tag_.swap(by_tag);
    messages_by_source_.swap(by_source);
  } catch (const std::bad_alloc&) {
    // A crowded table, or none, is only slower.
  }
  return !receives_.empty();
}

void MatchQueue::hash(Receive& receive) {
  receive.age_hook.unlink();
  receive.age = next_age_++;
  hashed_receives_.push_back(receive);
  const bool exact = (receive.ignore & ~unhashed_bits_) == 0;
  (exact ? receives_[bucket(receive.tag, receive.source)] : wildcards_).push_back(receive);
  ++hashed_since_sizing_;
}

void MatchQueue::hash(Unexpected& message) {
  message.age_hook.unlink();
  hashed_messages_.push_back(message);
  messages_by_tag_[bucket(message.frame.tag, FI_ADDR_UNSPEC)].push_back(message);
  messages_by_source_[bucket(message.frame.tag, sender_of(message))].push_back(message);
  ++hashed_since_sizing_;
}

Receive* MatchQueue::search_hashed_receives(uint64_t tag, fi_addr_t sender) {
  if (hashed_receives_.empty()) return nullptr;
  Receive* oldest = nullptr;
  for (auto* chain :
       {&receives_[bucket(tag, sender)], &receives_[bucket(tag, FI_ADDR_UNSPEC)], &wildcards_}) {
    for (Receive& receive : *chain) {
      if (oldest && receive.age >= oldest->age) break;
      if (receive.accepts(tag, sender)) oldest = &receive;
    }
  }
  return oldest;
}

Receive* MatchQueue::search_receives(uint64_t tag, fi_addr_t sender) noexcept {
  const auto accepts = [&](const Receive& receive) { return receive.accepts(tag, sender); };
  if (Receive* found = search_hashed_receives(tag, sender)) return found;
  if (Receive* found = first_of(fresh_receives_, accepts, kShortSearch)) return found;
  if (is_short(fresh_receives_)) return nullptr;
  while (!fresh_receives_.empty() && prepare_table()) {
    Receive& receive = fresh_receives_.front();
    if (accepts(receive)) return &receive;
    if (!adapt_mask(receive.ignore)) hash(receive);
  }
  return first_of(fresh_receives_, accepts);
}

Unexpected* MatchQueue::search_hashed_messages(const Receive& receive) {
  const auto accepted = [&](const Unexpected& message) {
    return receive.accepts(message.frame.tag, sender_of(message));
  };
  if (hashed_messages_.empty() || adapt_mask(receive.ignore)) return nullptr;
  if (receive.ignore & ~unhashed_bits_) return first_of(hashed_messages_, accepted);
  const size_t index = bucket(receive.tag, receive.source);
  if (receive.source == FI_ADDR_UNSPEC) return first_of(messages_by_tag_[index], accepted);
  return first_of(messages_by_source_[index], accepted);
}

Unexpected* MatchQueue::search_messages(const Receive& receive) noexcept {
  const auto accepted = [&](const Unexpected& message) {
    return receive.accepts(message.frame.tag, sender_of(message));
  };
  if (Unexpected* found = search_hashed_messages(receive)) return found;
  if (Unexpected* found = first_of(fresh_messages_, accepted, kShortSearch)) return found;
  if (is_short(fresh_messages_)) return nullptr;
  while (!fresh_messages_.empty() && prepare_table()) {
    Unexpected& message = fresh_messages_.front();
    if (accepted(message)) return &message;
    hash(message);
  }
  return first_of(fresh_messages_, accepted);
}

}  // namespace netshm
