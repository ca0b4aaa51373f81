// The TCP links of one device, and their bounds. A link is in one of three pools:
//
//   strangers   it has called us, and no connection has claimed it
//   dialled     we have called, and have had no answer
//   members     a connection uses it, or has used it
//
// A pool that is full makes room only among its own, so neither a stranger nor a dead host takes a
// peer's link. A link that is evicted costs its connection only time: the bytes are sent again.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "prov_efa_like/tcp/link.hpp"
#include "prov_efa_like/tcp/send_costs.hpp"

namespace netshm::net {

class LinkTable final : TcpLink::Owner {
 public:
  class Listener {
   public:
    virtual void on_link_packet(TcpLink& link, Bytes packet, Time now) noexcept = 0;
    /// A link that was dialled for a handshake has ended.
    virtual void on_link_ended(const TcpLink& link, Time now) noexcept = 0;

   protected:
    ~Listener() = default;
  };

  /// If TCP is `forced`, no datagram is to carry anything.
  LinkTable(TcpPort& port, bool forced);

  /// The open link on this route, or else a new one. Null if there can be none now.
  TcpLink* find_or_dial(const Route& route, Time now) noexcept;
  /// A stranger has shown a valid hello, so it gets the time to finish its handshake.
  static void vouch_for(TcpLink& link) { link.is_vouched_for_ = true; }
  /// Makes it a member. One that is `needed`, since datagrams seem not to pass, may evict another.
  /// Any other is refused if members are many.
  bool admit(TcpLink& link, bool needed, Time now) noexcept;
  /// The member carries a tunnel, and so is not closed for being idle.
  void keep(TcpLink& link) noexcept;
  /// From now on has_reached() is true of it.
  void believe_refusals_of(const Address& peer) noexcept;
  /// Whether a tunnel has led there, so that no firewall refuses TCP on the way.
  bool has_reached(const Address& remote) const { return reached_.contains(remote.hash()); }
  /// It is no longer kept.
  void let_expire(TcpLink& link, Time now);
  /// The same, as its user leaves. Nobody else can go on with a run, so that ends the link at once.
  void release(TcpLink& link, Time now);
  /// Whether admit() would take a link that is not needed.
  bool has_spare_room() const;
  size_t members() const { return pools_[kMembers].size; }

  /// Returns whether anything happened. A look is a system call, so the application first gets what
  /// has just come in datagrams.
  bool poll(Listener& listener, bool has_datagrams, Time now) noexcept {
    return now >= (has_datagrams ? look_at_ + kLongestDeferral : look_at_) && look(listener, now);
  }
  /// We are about to sleep, and a caller may end that.
  void arm() { look_at_ = kAtOnce; }
  int fd() const { return port_.fd(); }
  /// When to poll at the latest.
  Time deadline() const {
    return pools_[kClosed].size > 0 ? kAtOnce : std::max(listen_at_, look_at_);
  }
  /// When sweep() is due. That needs no poll, so an idle process stays asleep in between.
  Time sweep_due() const { return sweep_at_; }
  /// Closes the links that are idle, or have never been of use.
  void sweep(Time now) noexcept;

  const bool is_forced;
  bool lacks_datagrams = false;  // they have lately failed to reach some peer that TCP reached
  SendCosts costs;
  uint64_t sent_bytes = 0;  // of streams
  uint64_t received_bytes = 0;

 private:
  static constexpr Duration kLongestDeferral = 20us;

  enum PoolName : uint8_t { kStrangers, kDialled, kMembers, kClosed, kPools };
  struct Pool {
    List<TcpLink, &TcpLink::hook_> links;  // the first is the next to be evicted
    size_t size = 0;
  };
  struct Hash {
    size_t operator()(const Address& address) const { return address.hash(); }
  };

  void on_packet(TcpLink& link, Bytes packet, Time now) noexcept override {
    listener_->on_link_packet(link, packet, now);
  }
  void on_closed(TcpLink& link) noexcept override {
    move(link, kClosed);
    look_at_ = kAtOnce;
  }

  bool look(Listener& listener, Time now) noexcept;
  void accept_callers(Time now);
  TcpLink* add(std::unique_ptr<TcpSocket> socket, PoolName pool, Time now);
  void move(TcpLink& link, PoolName pool);
  bool is_full(PoolName pool) const;
  TcpLink* next_to_evict(PoolName pool, Time now);
  bool make_room(PoolName pool, Time now);
  void remove_closed(Time now);

  TcpPort& port_;
  const size_t capacity_;
  Listener* listener_ = nullptr;  // during a poll
  std::unordered_multimap<Address, TcpLink, Hash> links_;
  std::array<Pool, kPools> pools_;
  std::unordered_set<size_t> reached_;  // hashes of addresses
  std::unique_ptr<std::byte[]> room_;   // for reading
  bool is_scarce_ = false;              // the descriptor of the last new link
  Time look_at_;
  Time active_at_;           // the last event
  Time listen_at_ = kNever;  // while callers must wait
  Time sweep_at_ = kNever;
};

}  // namespace netshm::net
