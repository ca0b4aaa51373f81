// Which members share a node, and the trees that follow from that.
#pragma once

#include <algorithm>
#include <boost/container/static_vector.hpp>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

namespace netshm::collectives {

/// A member's place in its group.
using Rank = uint32_t;

/// One member's neighbours in a tree.
struct Branch {
  std::optional<Rank> parent;
  boost::container::static_vector<Rank, 4> children;  // those on other nodes come first
};

/// Every member of a group must make it from the same labels.
class Layout {
 public:
  /// The label of a member that shares memory with nobody.
  static constexpr uint64_t kAlone = UINT64_MAX;

  /// Members with equal labels form a node, whose first member is its *leader*. If all labels are
  /// equal there is no network traffic to save. Then each member counts as a node of its own, which
  /// avoids the two hops through a leader.
  explicit Layout(std::span<const uint64_t> labels)
      : packed_(labels.size()), place_of_(labels.size()) {
    const bool one_node = std::ranges::adjacent_find(labels, std::not_equal_to<>()) == labels.end();
    std::unordered_map<uint64_t, uint32_t> numbers;
    starts_ = {0};
    for (const uint64_t label : labels) {
      auto node = static_cast<uint32_t>(nodes());
      if (!one_node && label != kAlone) node = numbers.emplace(label, node).first->second;
      if (node == nodes()) starts_.push_back(0);
      node_of_.push_back(node);
      ++starts_[node + 1];
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    std::vector<uint32_t> next = starts_;
    for (Rank rank = 0; rank < labels.size(); ++rank) {
      place_of_[rank] = next[node_of_[rank]]++;
      packed_[place_of_[rank]] = rank;
    }
    packed_in_rank_order_ = std::ranges::is_sorted(packed_);
  }

  size_t size() const { return packed_.size(); }
  size_t nodes() const { return starts_.size() - 1; }
  size_t node_of(Rank rank) const { return node_of_[rank]; }
  std::span<const Rank> members_of(size_t node) const {
    return std::span(packed_).subspan(starts_[node], starts_[node + 1] - starts_[node]);
  }
  Rank leader_of(size_t node) const { return packed_[starts_[node]]; }
  /// The member that sends and receives for a node in an operation with a root.
  Rank head_of(size_t node, Rank root) const {
    return node == node_of(root) ? root : leader_of(node);
  }

  /// The *packed* order lists the ranks node by node, so that a node's data is one run of bytes.
  bool packed_in_rank_order() const { return packed_in_rank_order_; }
  size_t place_of(Rank rank) const { return place_of_[rank]; }
  /// Where a node starts in the packed order. Takes nodes() too.
  size_t start_of(size_t node) const { return starts_[node]; }

  /// The rank's neighbours in a binary tree over its node, with the leader at the top.
  Branch within_node(Rank rank) const {
    Branch branch;
    add_node_tree(branch, rank, leader_of(node_of(rank)));
    return branch;
  }
  /// The rank's neighbours in a tree with `root` at the top, which enters each node only once.
  Branch under_root(Rank rank, Rank root) const {
    Branch branch;
    const Rank head = head_of(node_of(rank), root);
    if (rank == head) {
      add_tree(branch, nodes(), node_of(root), node_of(rank),
               [&](size_t node) { return head_of(node, root); });
    }
    add_node_tree(branch, rank, head);
    return branch;
  }

 private:
  /// Adds the neighbours of `own` in a binary tree over `size` places, with `top` at the top.
  template <class RankAt>
  static void add_tree(Branch& branch, size_t size, size_t top, size_t own, RankAt rank_at) {
    const size_t position = (own + size - top) % size;
    if (position > 0) branch.parent = rank_at(((position - 1) / 2 + top) % size);
    for (const size_t child : {2 * position + 1, 2 * position + 2}) {
      if (child < size) branch.children.push_back(rank_at((child + top) % size));
    }
  }

  void add_node_tree(Branch& branch, Rank rank, Rank head) const {
    const auto members = members_of(node_of(rank));
    if (members.size() == 1) return;
    const size_t start = start_of(node_of(rank));
    add_tree(branch, members.size(), place_of(head) - start, place_of(rank) - start,
             [&](size_t place) { return members[place]; });
  }

  std::vector<Rank> packed_;
  std::vector<uint32_t> starts_;
  std::vector<uint32_t> node_of_;
  std::vector<uint32_t> place_of_;
  bool packed_in_rank_order_;
};

}  // namespace netshm::collectives
