#pragma once

#include <boost/container/flat_map.hpp>
#include <deque>

#include "collectives/closed_group.hpp"
#include "collectives/operation.hpp"
#include "ofi/endpoint/handle.hpp"

namespace netshm::collectives {

class Group;

constexpr size_t kMostMembers = 16384;
constexpr size_t kMostClosedGroups = 16;  // that an endpoint remembers

/// What the groups of one endpoint share. Guarded by the context's lock.
struct Hub final : CollectiveState {
  static Hub& of(const EndpointHandle& endpoint) {
    auto& state = endpoint.core()->collective_state();
    if (!state) state = std::make_unique<Hub>();
    return static_cast<Hub&>(*state);
  }

  /// This takes the lock itself.
  ~Hub() override;

  BufferPool scratch;
  /// By their own addresses, and by those of the sets that they were joined with.
  boost::container::flat_map<fi_addr_t, Group*> groups;
  /// How often each list of members has been joined, by its hash.
  std::unordered_map<uint64_t, uint64_t> joins;
  std::deque<ClosedGroup> closed;  // the oldest first
};

/// Who is in a group, as one endpoint sees it.
struct Membership {
  uint64_t id;  // the same on all members, and on no other group of theirs
  std::vector<fi_addr_t> members;
  std::optional<Rank> self;
  std::vector<uint64_t> labels;  // for the Layout
  fi_addr_t set_address = FI_ADDR_NOTAVAIL;
};

/// The fid_mc of a collective group. All but close() needs the context's lock.
class Group final : public Fid<fid_mc>, public Operation::Host {
 public:
  Group(EndpointHandle& endpoint, Membership membership, void* context);
  ~Group() override;
  /// Operations that are under way fail with FI_ECANCELED, on all members. So do later ones, if
  /// any was under way or has failed.
  int close() override;

  /// Learns the layout from the members' own labels, and then posts FI_JOIN_COMPLETE.
  void join(EventQueue& events, uint64_t own_label);
  /// Takes checked arguments. Returns 0 or -FI_EAGAIN.
  int start(const Arguments& call, void* context);

  uint64_t id() const { return id_; }
  /// Throws unless this endpoint is a member, and has joined.
  void require_usable() const;
  Rank self() const override { return self_.value_or(0); }
  const Layout& layout() const override { return layout_; }
  Mailbox& mailbox() override { return mailbox_; }
  Failures& failures() override { return failures_; }
  void finished(Operation& operation, const Failure* failure) noexcept override;

 private:
  enum class State { joining, ready, failed };

  void on_notice(const Notice& notice, bool closed);
  void leave_behind(uint64_t first_unfinished);
  void conclude_join(const Failure* failure);
  void launch(const Arguments& call, void* context);

  Use<EndpointHandle> endpoint_;
  Hub& hub_;
  const uint64_t id_;
  const std::optional<Rank> self_;
  std::vector<uint64_t> labels_;
  Layout layout_;
  Mailbox mailbox_;
  Failures failures_;

  State state_ = State::ready;
  EventQueue* events_ = nullptr;  // the endpoint keeps it open
  uint64_t next_number_ = 0;
  std::deque<Operation> operations_;
  List<Operation, &Operation::group_hook> running_, spare_;
};

}  // namespace netshm::collectives
