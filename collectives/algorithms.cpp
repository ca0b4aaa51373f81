// The algorithms. All have two levels: within a node, and among the leaders, one for each node.
//
// Two rules hold throughout. Operands are combined in an order that the layout and the size fix,
// and never in that of their arrival, so results repeat to the bit. And the first member that a
// member talks to does not depend on the size. Members whose counts differ therefore exchange a
// message and notice the mismatch, and cannot wait for each other in different algorithms.
#include "collectives/algorithms.hpp"

#include <bit>

#include "core/tables/atomics.hpp"

namespace netshm::collectives {
namespace {

// Large data flows through a tree in segments, so that all its levels work at once.
constexpr size_t kShortestSegment = 256 * kKiB;
constexpr size_t kMostSegments = 64;
// Above this size, relaying an all-to-all through the leaders costs more than it saves.
constexpr size_t kLargestRelayedShare = 256;

class Planner {
 public:
  Planner(const Arguments& call, const Layout& layout, Rank self, Schedule& out)
      : layout_(layout),
        out_(out),
        source_(static_cast<const std::byte*>(call.source)),
        result_(static_cast<std::byte*>(call.result)),
        element_(atomics::size_of(call.datatype)),
        share_(call.count * element_),
        whole_(share_ * layout.size()),
        self_(self),
        root_(call.root),
        node_(layout.node_of(self)),
        nodes_(layout.nodes()),
        local_(layout.members_of(node_)) {}

  void barrier() {
    const Branch branch = layout_.within_node(self_);
    reduce_up(branch, nullptr, nullptr, 0);
    if (leads()) allreduce_by_doubling(nullptr, 0);
    send_down(branch, nullptr, 0);
  }

  void broadcast() { send_down(layout_.under_root(self_, root_), result_, share_); }

  void reduce() {
    const Branch branch = layout_.under_root(self_, root_);
    reduce_up(branch, source_, self_ == root_ ? result_ : sum_for(branch, share_), share_);
  }

  void allreduce() {
    const Branch branch = layout_.within_node(self_);
    reduce_up(branch, source_, result_, share_);
    if (leads()) {
      const size_t count = share_ / element_;
      const auto cut = [&](size_t node) { return count * node / nodes_ * element_; };
      reduce_among_leaders(result_, cut);
      if (share_ > kSmall) allgather_by_ring(result_, cut);
    }
    out_.await_all();  // the source may be the result
    send_down(branch, result_, share_);
  }

  void reduce_scatter() {
    const Branch branch = layout_.within_node(self_);
    std::byte* sum = sum_for(branch, whole_);
    reduce_up(branch, source_, sum, whole_);
    if (!leads()) {
      out_.await_all();
      return out_.receive(local_.front(), result_, share_);
    }
    std::byte* packed = packed_room(sum);
    pack(packed, sum);
    reduce_among_leaders(packed, [this](size_t node) { return offset_of(node); });
    distribute(packed + offset_of(node_));
  }

  void allgather() {
    if (leads()) {
      std::byte* packed = packed_room(result_);
      collect(packed + offset_of(node_), source_, share_);
      if (whole_ <= kSmall) {
        allgather_by_doubling(packed);
      } else {
        allgather_by_ring(packed, [this](size_t node) { return offset_of(node); });
      }
      unpack(result_, packed);
    } else {
      out_.send(local_.front(), source_, share_);
      out_.await_all();
    }
    send_down(layout_.within_node(self_), result_, whole_);
  }

  void gather() {
    const Rank head = layout_.head_of(node_, root_);
    if (self_ != head) return out_.send(head, source_, share_);
    if (self_ != root_) {
      if (local_.size() == 1) return out_.send(root_, source_, share_);
      std::byte* shares = out_.scratch(bytes_of(node_));
      collect(shares, source_, share_);
      return out_.send(root_, shares, bytes_of(node_));
    }
    std::byte* packed = packed_room(result_);
    for_other_nodes([&](size_t node) {
      out_.receive(layout_.leader_of(node), packed + offset_of(node), bytes_of(node));
    });
    collect(packed + offset_of(node_), source_, share_);
    unpack(result_, packed);
  }

  void scatter() {
    const Rank head = layout_.head_of(node_, root_);
    if (self_ != head) return out_.receive(head, result_, share_);
    if (self_ != root_) {
      std::byte* shares = local_.size() == 1 ? result_ : out_.scratch(bytes_of(node_));
      out_.receive(root_, shares, bytes_of(node_));
      out_.await_receives();
      return distribute(shares);
    }
    std::byte* packed = packed_room(const_cast<std::byte*>(source_));  // source_ is only read
    pack(packed, source_);
    for_other_nodes([&](size_t node) {
      out_.send(layout_.leader_of(node), packed + offset_of(node), bytes_of(node));
    });
    distribute(packed + offset_of(node_));
  }

  void alltoall() {
    if (share_ > kLargestRelayedShare || nodes_ == layout_.size()) return alltoall_directly();
    if (leads()) return alltoall_as_leader();
    out_.send(local_.front(), source_, whole_);
    out_.await_all();
    out_.receive(local_.front(), result_, whole_);
  }

 private:
  bool leads() const { return self_ == local_.front(); }
  size_t own_index() const { return layout_.place_of(self_) - layout_.start_of(node_); }
  /// The leader of a node, counted round the ring of nodes.
  Rank leader(size_t node) const { return layout_.leader_of(node % nodes_); }
  /// Where a node's shares begin, when all shares lie in the packed order (see Layout).
  size_t offset_of(size_t node) const { return layout_.start_of(node) * share_; }
  size_t bytes_of(size_t node) const { return offset_of(node + 1) - offset_of(node); }

  /// Each node starts with the node after it, so that they do not all send to the same one at once.
  template <class Visit>
  void for_other_nodes(Visit visit) const {
    for (size_t step = 1; step < nodes_; ++step) visit((node_ + step) % nodes_);
  }

  /// Calls visit(offset, length) for each segment, and once even if `size` is 0.
  template <class Visit>
  static void for_segments(size_t size, Visit visit) {
    const size_t length = segment_of(size);
    size_t at = 0;
    do {
      visit(at, std::min(length, size - at));
    } while ((at += length) < size);
  }
  static size_t segment_of(size_t size) {
    return std::min(size, round_up(size / kMostSegments + 1, kShortestSegment));
  }

  /// Room for all shares in the packed order. That is `by_rank` itself if the two orders are equal.
  std::byte* packed_room(std::byte* by_rank) {
    return layout_.packed_in_rank_order() ? by_rank : out_.scratch(whole_);
  }
  void pack(std::byte* packed, const std::byte* by_rank) {
    for (Rank rank = 0; packed != by_rank && rank < layout_.size(); ++rank) {
      out_.copy(packed + layout_.place_of(rank) * share_, by_rank + rank * share_, share_);
    }
  }
  void unpack(std::byte* by_rank, const std::byte* packed) {
    for (Rank rank = 0; packed != by_rank && rank < layout_.size(); ++rank) {
      out_.copy(by_rank + rank * share_, packed + layout_.place_of(rank) * share_, share_);
    }
  }

  /// Brings `size` bytes of each member of this node together.
  void collect(std::byte* all, const std::byte* own, size_t size) {
    out_.copy(all + own_index() * size, own, size);
    for (size_t i = 0; i < local_.size(); ++i) {
      if (i != own_index()) out_.receive(local_[i], all + i * size, size);
    }
    out_.await_receives();
  }

  /// Gives each member of this node its share.
  void distribute(const std::byte* shares) {
    for (size_t i = 0; i < local_.size(); ++i) {
      if (local_[i] != self_) out_.send(local_[i], shares + i * share_, share_);
    }
    out_.copy(result_, shares + own_index() * share_, share_);
  }

  void send_down(const Branch& branch, std::byte* data, size_t size) {
    for_segments(size, [&](size_t at, size_t length) {
      if (branch.parent) {
        out_.receive(*branch.parent, data + at, length);
        out_.await_receives();
      }
      for (const Rank child : branch.children) out_.send(child, data + at, length);
    });
  }

  static bool is_leaf(const Branch& branch) { return branch.parent && branch.children.empty(); }
  std::byte* sum_for(const Branch& branch, size_t size) {
    return is_leaf(branch) ? nullptr : out_.scratch(size);
  }

  /// Reduces this member's subtree into `sum`, and sends it to the parent. A leaf just sends `own`.
  void reduce_up(const Branch& branch, const std::byte* own, std::byte* sum, size_t size) {
    const size_t room = segment_of(size);
    std::byte* inbox = out_.scratch(room * branch.children.size());
    for_segments(size, [&](size_t at, size_t length) {
      if (is_leaf(branch)) return out_.send(*branch.parent, own + at, length);
      for (size_t i = 0; i < branch.children.size(); ++i) {
        out_.receive(branch.children[i], inbox + i * room, length);
      }
      out_.copy(sum + at, own + at, length);
      if (!branch.children.empty()) out_.await_receives();
      for (size_t i = 0; i < branch.children.size(); ++i) {
        out_.combine(sum + at, inbox + i * room, length);
      }
      if (branch.parent) out_.send(*branch.parent, sum + at, length);
    });
  }

  /// Afterwards a leader has at least its own slice reduced: from cut(node) to cut(node + 1). Small
  /// data is reduced whole.
  void reduce_among_leaders(std::byte* data, auto cut) {
    if (cut(nodes_) <= kSmall) return allreduce_by_doubling(data, cut(nodes_));
    // An empty doubling round first keeps the second rule above. With two nodes the ring has the
    // same first partner as the doubling, and needs no such round.
    if (nodes_ > 2) allreduce_by_doubling(nullptr, 0);
    reduce_by_ring(data, cut);
  }

  /// Recursive doubling. The nodes beyond a power of two go through a partner below it.
  void allreduce_by_doubling(std::byte* data, size_t size) {
    const size_t core = std::bit_floor(nodes_);
    if (node_ >= core) {
      out_.send(leader(node_ - core), data, size);
      out_.await_all();
      out_.receive(leader(node_ - core), data, size);
      return out_.await_receives();
    }
    std::byte* other = out_.scratch(size);
    const bool has_guest = node_ + core < nodes_;
    if (has_guest) {
      out_.receive(leader(node_ + core), other, size);
      out_.await_receives();
      out_.combine(data, other, size);
    }
    for (size_t distance = 1; distance < core; distance *= 2) {
      const Rank partner = layout_.leader_of(node_ ^ distance);
      out_.send(partner, data, size);
      out_.receive(partner, other, size);
      out_.await_all();
      // The lower node's operand is the left one on both: NaNs and zeros do not commute.
      if (node_ & distance) {
        out_.combine(other, data, size);
        out_.copy(data, other, size);
      } else {
        out_.combine(data, other, size);
      }
    }
    if (has_guest) out_.send(leader(node_ + core), data, size);
  }

  MutableBytes slice(std::byte* data, auto cut, size_t node) const {
    return {data + cut(node % nodes_), data + cut(node % nodes_ + 1)};
  }
  /// One step of a ring: receives from the next leader, and sends to the previous one.
  void pass_round_ring(MutableBytes coming, MutableBytes leaving) {
    out_.receive(leader(node_ + 1), coming.data(), coming.size());
    out_.send(leader(node_ + nodes_ - 1), leaving.data(), leaving.size());
    out_.await_receives();
  }

  /// Each slice goes once round the ring, and ends at its node.
  void reduce_by_ring(std::byte* data, auto cut) {
    size_t longest = 0;
    for (size_t node = 0; node < nodes_; ++node) {
      longest = std::max(longest, slice(data, cut, node).size());
    }
    std::byte* inbox = out_.scratch(nodes_ > 1 ? longest : 0);
    for (size_t step = 1; step < nodes_; ++step) {
      const MutableBytes coming = slice(data, cut, node_ + step + 1);
      pass_round_ring({inbox, coming.size()}, slice(data, cut, node_ + step));
      out_.combine(coming.data(), inbox, coming.size());
    }
    out_.await_all();
  }

  void allgather_by_ring(std::byte* data, auto cut) {
    for (size_t step = 0; step + 1 < nodes_; ++step) {
      pass_round_ring(slice(data, cut, node_ + step + 1), slice(data, cut, node_ + step));
    }
  }

  /// Bruck's algorithm: each round doubles `have`, the number of nodes whose shares a leader has.
  void allgather_by_doubling(std::byte* packed) {
    const auto for_runs = [&](size_t first, size_t count, auto visit) {
      const size_t end = std::min(first + count, nodes_);
      visit(packed + offset_of(first), offset_of(end) - offset_of(first));
      if (first + count > nodes_) visit(packed, offset_of(first + count - nodes_));
    };
    for (size_t have = 1; have < nodes_; have *= 2) {
      const size_t count = std::min(have, nodes_ - have);
      for_runs(node_, count, [&](const std::byte* run, size_t size) {
        out_.send(leader(node_ + nodes_ - have), run, size);
      });
      for_runs((node_ + have) % nodes_, count,
               [&](std::byte* run, size_t size) { out_.receive(leader(node_ + have), run, size); });
      out_.await_receives();
    }
  }

  void alltoall_directly() {
    const std::byte* source = source_;
    if (source == result_) {
      std::byte* saved = out_.scratch(whole_);
      out_.copy(saved, source, whole_);
      source = saved;
    }
    const auto size = static_cast<Rank>(layout_.size());
    for (Rank step = 1; step < size; ++step) {
      const Rank from = (self_ + size - step) % size;
      const Rank to = (self_ + step) % size;
      out_.receive(from, result_ + from * share_, share_);
      out_.send(to, source + to * share_, share_);
    }
    out_.copy(result_ + self_ * share_, source + self_ * share_, share_);
  }

  /// One message to each other node: for each member here, its shares for each member there.
  void alltoall_as_leader() {
    const size_t here = local_.size();
    std::byte* rows = out_.scratch(here * whole_);
    std::byte* outgoing = out_.scratch(here * whole_);
    std::byte* incoming = out_.scratch(here * whole_);
    collect(rows, source_, whole_);
    std::byte* next = outgoing;
    for (size_t node = 0; node < nodes_; ++node) {
      for (size_t i = 0; i < here; ++i) {
        for (const Rank to : layout_.members_of(node)) {
          out_.copy(next, rows + i * whole_ + to * share_, share_);
          next += share_;
        }
      }
    }
    for_other_nodes([&](size_t node) {
      out_.receive(leader(node), incoming + here * offset_of(node), here * bytes_of(node));
      out_.send(leader(node), outgoing + here * offset_of(node), here * bytes_of(node));
    });
    const size_t own = here * offset_of(node_);
    out_.copy(incoming + own, outgoing + own, here * bytes_of(node_));
    out_.await_receives();
    for (size_t i = 0; i < here; ++i) {
      std::byte* row = i == 0 ? result_ : rows + i * whole_;
      for (Rank from = 0; from < layout_.size(); ++from) {
        out_.copy(row + from * share_, incoming + (layout_.place_of(from) * here + i) * share_,
                  share_);
      }
      if (i > 0) out_.send(local_[i], row, whole_);
    }
  }

  const Layout& layout_;
  Schedule& out_;
  const std::byte* const source_;
  std::byte* const result_;
  const size_t element_;  // these three in bytes
  const size_t share_;
  const size_t whole_;
  const Rank self_;
  const Rank root_;
  const size_t node_;
  const size_t nodes_;
  const std::span<const Rank> local_;
};

}  // namespace

void plan(const Arguments& call, const Layout& layout, Rank self, Schedule& schedule) {
  Planner planner(call, layout, self, schedule);
  if (call.flags & NETSHM_SYNC_ENTRY) planner.barrier();
  switch (call.collective) {
    case FI_BARRIER: planner.barrier(); break;
    case FI_BROADCAST: planner.broadcast(); break;
    case FI_ALLTOALL: planner.alltoall(); break;
    case FI_ALLREDUCE: planner.allreduce(); break;
    case FI_ALLGATHER: planner.allgather(); break;
    case FI_REDUCE_SCATTER: planner.reduce_scatter(); break;
    case FI_REDUCE: planner.reduce(); break;
    case FI_SCATTER: planner.scatter(); break;
    case FI_GATHER: planner.gather(); break;
  }
  if (call.flags & NETSHM_SYNC_EXIT) {
    schedule.await_all();
    planner.barrier();
  }
  schedule.await_all();
}

}  // namespace netshm::collectives
