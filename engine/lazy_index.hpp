// A hash index over a queue, which costs nothing until a search needs it. Entries are indexed in a
// batch at that time, and leave the index by themselves.
#pragma once

#include <memory>
#include <unordered_map>
#include <utility>

#include "core/base/list.hpp"

namespace netshm {

struct IndexKey {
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

/// `Entry` has a `queue_hook`, and `index_nodes`, which must be reset when it leaves the queue.
template <class Entry>
class LazyIndex {
 public:
  using Queue = List<Entry, &Entry::queue_hook>;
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
