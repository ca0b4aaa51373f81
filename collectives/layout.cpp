#include "collectives/layout.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

namespace netshm::collectives {
namespace {

/// Adds the neighbours of `own` in a binary tree over `size` places, with `top` at the top.
template <class RankAt>
void add_tree(Branch& branch, size_t size, size_t top, size_t own, RankAt rank_at) {
  const size_t position = (own + size - top) % size;
  if (position > 0) branch.parent = rank_at(((position - 1) / 2 + top) % size);
  for (const size_t child : {2 * position + 1, 2 * position + 2}) {
    if (child < size) branch.children.push_back(rank_at((child + top) % size));
  }
}

}  // namespace

Layout::Layout(std::span<const uint64_t> labels)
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

void Layout::add_node_tree(Branch& branch, Rank rank, Rank head) const {
  const auto members = members_of(node_of(rank));
  if (members.size() == 1) return;
  const size_t start = start_of(node_of(rank));
  add_tree(branch, members.size(), place_of(head) - start, place_of(rank) - start,
           [&](size_t place) { return members[place]; });
}

Branch Layout::within_node(Rank rank) const {
  Branch branch;
  add_node_tree(branch, rank, leader_of(node_of(rank)));
  return branch;
}

Branch Layout::under_root(Rank rank, Rank root) const {
  Branch branch;
  const Rank head = head_of(node_of(rank), root);
  if (rank == head) {
    add_tree(branch, nodes(), node_of(root), node_of(rank),
             [&](size_t node) { return head_of(node, root); });
  }
  add_node_tree(branch, rank, head);
  return branch;
}

}  // namespace netshm::collectives
