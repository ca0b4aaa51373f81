#pragma once

#include <deque>
#include <unordered_map>

#include "collectives/directory.hpp"
#include "collectives/operation.hpp"
#include "ofi/endpoint/handle.hpp"

namespace netshm::collectives {

class Group;

constexpr size_t kMostMembers = 16384;

/// What the groups of one endpoint share. Guarded by the context's lock.
struct Hub final : CollectiveState {
  static Hub& of(const EndpointHandle& endpoint) {
    auto& state = endpoint.core()->collective_state();
    if (!state) state = std::make_unique<Hub>(*endpoint.routes().transmit);
    return static_cast<Hub&>(*state);
  }

  explicit Hub(Context& its_context) : ctx(its_context), directory(ctx) {}

  Context& ctx;
  BufferPool scratch;
  /// By coll_addr. A joined group is also listed under the address of its set.
  std::unordered_map<fi_addr_t, Group*> groups;
  Directory directory;
};

/// Who is in a group, as one endpoint sees it.
struct Membership {
  uint64_t series;  // the same on all members; see directory.hpp
  std::vector<fi_addr_t> members;
  std::optional<Rank> self;
  std::vector<uint64_t> labels;  // for the Layout
  fi_addr_t set_address = FI_ADDR_NOTAVAIL;
};

/// The fid_mc of a collective group. All but close() needs the context's lock.
class Group final : public Fid<fid_mc>, public Operation::Host, Directory::Entry {
 public:
  /// Makes the next group of its series. The caller calls Directory::advance once nothing can fail.
  Group(EndpointHandle& endpoint, Membership membership, void* context);
  ~Group() override;
  /// Operations that are under way, and later ones, fail with FI_ECANCELED on all members.
  int close() override;

  /// Learns the layout from the members' own labels, and then posts FI_JOIN_COMPLETE.
  void join(EventQueue& events, uint64_t own_label);
  /// Takes checked arguments. Returns 0 or -FI_EAGAIN.
  int start(const Arguments& call, void* context);

  /// Throws unless this endpoint is a member, and has joined.
  void require_usable() const;
  Rank self() const { return self_.value_or(0); }
  const Mailbox& mailbox() const { return mailbox_; }

 private:
  enum class State { joining, ready, failed };

  void failed(uint64_t operation, const Blame& blame, bool found_here) noexcept override;
  void finished(Operation& operation, const Failure* failure) noexcept override;
  int verdict_on(const Envelope& envelope) const override;
  int on_inquiry(const Envelope& inquiry, const Peer& sender) override;
  void on_failure(const Envelope& notice, const Peer& sender) override;
  bool on_keepalive() override;

  bool record_failure(uint64_t operation, const Blame& blame) noexcept;
  enum class Audience { all, connected };
  void tell(Audience audience, uint64_t operation, const Blame& blame) noexcept;
  void conclude_join(const Failure* failure);
  void launch(const Arguments& call, void* context);

  EndpointHandle& endpoint_;
  Hub& hub_;
  const std::optional<Rank> self_;
  const fi_addr_t set_address_;
  std::vector<uint64_t> labels_;
  Layout layout_;
  Mailbox mailbox_;
  Failures failures_;

  State state_ = State::ready;
  EventQueue* events_ = nullptr;  // the endpoint keeps it open
  bool end_reported_ = false;     // an error has told the application that the group has ended
  log::Limit full_warning_;
  uint64_t next_number_ = 0;
  std::deque<Operation> operations_;
  List<Operation, &Operation::group_hook> running_, spare_;
};

}  // namespace netshm::collectives
