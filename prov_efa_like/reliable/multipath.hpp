// A stream's subflows, where both ends have several rails.
//
//   unproven --(it echoes our token)--> down --(it answers a probe)--> up
//                                        ^----(it fails a roll call)----'
//
// Joining. The peer's word is all that we have for the address of a rail. So until that address has
// echoed a random token, it is sent only bare headers, and no more of them than the peer has sent
// us packets. None can be earned while no rail answers, so some are saved for such an outage.
//
// Striping. Each burst takes the subflow whose bytes in flight will be through soonest, at its
// measured rate, among those that have room. What is too short to divide takes the first.
//
// Failover. Silence on one subflow may only mean that the peer is busy. So when one is overdue, all
// are probed, round after round. One that fails several rounds in which another answers is left,
// and its bytes are sent again on that other. The last subflow is therefore never left, and its
// timeout is the connection's. One that is down is probed while the stream is in use.
#pragma once

#include <deque>

#include "prov_efa_like/reliable/subflow.hpp"

namespace netshm::net {

/// One of our rails, and the one of the peer's that it talks to.
struct RailPair {
  DeviceState* rail;
  Address remote;
  size_t largest_datagram;
};

class Multipath {
 public:
  using Health = Subflow::Health;
  enum class State : uint8_t { unproven, down, up };

  /// `first` has just been established. The handshake was worth so many bare `packets`.
  Multipath(StreamBytes& stream, Subflow& first, std::span<const RailPair> others, size_t packets,
            Time now);

  /// Null if there is none.
  Subflow* find(unsigned index) { return index < members_.size() ? members_[index].flow : nullptr; }
  Subflow& lead() const { return *lead_; }
  /// Calls `visit` with each subflow and its State.
  template <class Visit>
  void for_each(Visit&& visit) const {
    for (const Member& member : members_) visit(*member.flow, member.state);
  }
  size_t backlog_limit() const;

  bool transmit(bool more_follows, Time now) noexcept;
  /// For every authentic packet. Returns whether it is the subflow's to take.
  bool admit(const PacketHeader& head, Time now);
  /// As Subflow::on_header.
  bool on_header(const PacketHeader& head, Bytes payload, const Reception& reception);
  /// Asks the subflows that are not up, if it is time for that.
  void retry(Time now);

  Time deadline() const;
  Health on_timer(Time now);

 private:
  /// What a subflow other than the first refers to.
  struct Branch {
    Branch(const RailPair& pair, StreamBytes& stream, unsigned index)
        : route{pair.remote}, flow(*pair.rail, route, stream, index) {}

    Route route;
    std::optional<PacketCipher> cipher;
    Subflow flow;
  };
  struct Member {
    Subflow* flow;
    Branch* branch = nullptr;
    State state = State::up;
    uint64_t token = 0;
    Time retry_at = kNever;  // unless it is up
    Time left_at;
    Time challenge_in_outage_at;
    uint8_t attempts = 0;  // to join
    uint8_t strikes = 0;   // rounds of the roll call that it has failed in a row
  };

  Member* next_to_send(uint32_t candidates);
  void send_bare(Member& member, PacketType type, uint64_t token, unsigned path);
  void challenge(Member& member);
  void challenge_again(Member& member, Time now);
  void ask_if_alive(const Member& member) const;
  void ask(Member& member, Time now);
  void come_up(Member& member, Duration round_trip);
  void choose_lead();

  bool is_overdue(const Member& member, Time now) const;
  bool is_stalled(const Member& member, Time now) const;
  bool has_answered(const Member& member) const { return member.flow->answered_at() >= called_at_; }
  void call_roll(Time now);
  bool judge_round(Time now);
  void leave(Member& member, Member& heir, Time now);
  bool flaps_in_vain(Time now) const;

  StreamBytes& stream_;
  std::deque<Branch> branches_;
  std::vector<Member> members_;  // by index
  Subflow* lead_;
  uint32_t allowance_;  // bare headers that unproven addresses may still be sent

  Time called_at_;  // the last round of the roll call
  Time round_ends_ = kNever;
  Time silent_since_;
  uint8_t silent_rounds_ = 0;

  // Failovers after which the stream has not moved.
  uint64_t stalled_at_ = 0;
  Time stalled_since_;
  uint8_t vain_failovers_ = 0;
};

}  // namespace netshm::net
