// A hash index over a queue, which costs nothing until a search needs it. Entries are indexed in a
// batch at that time, and leave the index by themselves.
#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>

#include "core/base/list.hpp"

namespace netshm {

struct IndexKey {
  static IndexKey of(const void* pointer, uint64_t number = 0) {
    return {uintptr_t(pointer), 0, number};
  }

  uint64_t value = 0;
  uint64_t mask = 0;
  uint64_t source = 0;

  bool operator==(const IndexKey&) const = default;
  struct Hash {
    size_t operator()(const IndexKey& key) const noexcept {
      constexpr uint64_t kGolden = 0x9e37'79b9'7f4a'7c15;
      return ((key.source * kGolden + key.mask) * kGolden) ^ key.value;
    }
  };
};

/// An entry's place in one index.
struct IndexNode {
  struct Deleter {
    [[gnu::noinline]] void operator()(IndexNode* node) const { delete node; }
  };

  Hook hook;
  const void* index;
  void* entry;
  uint64_t age;  // rises along the queue
  std::unique_ptr<IndexNode, Deleter> next;
};
using IndexNodes = std::unique_ptr<IndexNode, IndexNode::Deleter>;

/// The first entry for which `accept` is true. After a few entries, `look_up` answers from
/// an index. If it has none and returns nullopt, the linear search goes on.
template <class Queue, class Accept, class LookUp>
typename Queue::pointer search_queue(Queue& queue, Accept&& accept, LookUp&& look_up) noexcept {
  constexpr size_t kShortSearch = 8;  // stepping over so many is cheaper than indexing them
  size_t steps = 0;
  for (auto& entry : queue) {
    if (accept(entry)) return &entry;
    if (++steps != kShortSearch) continue;
    try {
      if (const std::optional<typename Queue::pointer> found = look_up()) return *found;
    } catch (const std::bad_alloc&) {
      // There is no memory for the index, but the linear search finds the same entry.
    }
  }
  return nullptr;
}

/// `Entry` has the hook of its queue, and `index_nodes`, which must be reset when it leaves that.
template <class Entry, Hook Entry::*kHook = &Entry::queue_hook>
class LazyIndex {
 public:
  using Queue = List<Entry, kHook>;
  using Chain = List<IndexNode, &IndexNode::hook>;

  bool contains(const Entry& entry) const {
    const IndexNode* node = entry.index_nodes.get();
    while (node && node->index != this) node = node->next.get();
    return node != nullptr;
  }

  /// Indexes the entries that have joined the queue since the last call. May throw bad_alloc.
  template <class KeyOf>
  void catch_up(Queue& queue, KeyOf&& key_of) {
    auto next = queue.end();
    while (next != queue.begin() && !contains(*std::prev(next))) --next;
    for (; next != queue.end(); ++next) {
      if (chains_.size() >= purge_at_) purge();
      Chain& chain = chains_[key_of(*next)];
      IndexNodes node(new IndexNode{{}, this, &*next, ++last_age_, nullptr});
      chain.push_back(*node);
      node->next = std::move(next->index_nodes);
      next->index_nodes = std::move(node);
    }
  }

  /// The entries with this key, oldest first; or null.
  const Chain* find(const IndexKey& key) const {
    const auto found = chains_.find(key);
    return found == chains_.end() || found->second.empty() ? nullptr : &found->second;
  }
  Entry* oldest(const IndexKey& key) const {
    const Chain* chain = find(key);
    return chain ? &entry_of(chain->front()) : nullptr;
  }
  /// The oldest entry of `queue` for which `key_of` gives `key`, or null.
  template <class KeyOf>
  Entry* search(Queue& queue, const IndexKey& key, KeyOf&& key_of) noexcept {
    return search_queue(
        queue, [&](const Entry& entry) { return key_of(entry) == key; },
        [&] {
          catch_up(queue, key_of);
          return oldest(key);
        });
  }

  /// Calls `visit` with each key that has an entry.
  template <class Visit>
  void for_each_key(Visit&& visit) {
    purge();
    for (const auto& [key, chain] : chains_) visit(key);
  }

  static Entry& entry_of(const IndexNode& node) { return *static_cast<Entry*>(node.entry); }

 private:
  /// Removes the keys without entries. At most twice as many keys remain as the queue has had
  /// entries.
  void purge() {
    std::erase_if(chains_, [](const auto& item) { return item.second.empty(); });
    purge_at_ = 2 * chains_.size() + 64;
  }

  std::unordered_map<IndexKey, Chain, IndexKey::Hash> chains_;
  size_t purge_at_ = 0;
  uint64_t last_age_ = 0;
};

/// Marks one entry of a queue, until that leaves the queue or another is marked.
template <class Entry>
class Bookmark {
 public:
  Entry* entry() const {
    return chain_.empty() ? nullptr : &LazyIndex<Entry>::entry_of(chain_.front());
  }
  void clear() { chain_.clear(); }
  /// May throw bad_alloc.
  void mark(Entry& entry) {
    clear();
    IndexNode* node = entry.index_nodes.get();
    while (node && node->index != this) node = node->next.get();
    if (!node) {
      node = new IndexNode{{}, this, &entry, 0, nullptr};
      node->next = std::exchange(entry.index_nodes, IndexNodes(node));
    }
    chain_.push_back(*node);
  }

 private:
  typename LazyIndex<Entry>::Chain chain_;
};

}  // namespace netshm
