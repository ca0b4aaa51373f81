// Which members share a node, and the trees that follow from that.
#pragma once

#include <boost/container/static_vector.hpp>
#include <cstdint>
#include <optional>
#include <span>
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
  explicit Layout(std::span<const uint64_t> labels);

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
  Branch within_node(Rank rank) const;
  /// The rank's neighbours in a tree with `root` at the top, which enters each node only once.
  Branch under_root(Rank rank, Rank root) const;

 private:
  void add_node_tree(Branch& branch, Rank rank, Rank head) const;

  std::vector<Rank> packed_;
  std::vector<uint32_t> starts_;
  std::vector<uint32_t> node_of_;
  std::vector<uint32_t> place_of_;
  bool packed_in_rank_order_;
};

}  // namespace netshm::collectives
