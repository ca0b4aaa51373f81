#pragma once

#include "prov_efa_like/reliable/multipath.hpp"

namespace netshm::net {

/// Both directions of an established connection: bytes go in and come out once each and in order,
/// over datagrams that may be lost, repeated or reordered. Packets and time go in; packets and a
/// deadline come out. The packets are those of one Subflow, or with rails those of a Multipath.
///
/// Once transmit() has been called, there is a deadline for as long as a byte is unacknowledged.
class Stream {
 public:
  using Consumer = StreamReceiver::Consumer;
  using Health = Subflow::Health;

  Stream(DeviceState& first_rail, const Route& route)
      : bytes_(first_rail), first_(first_rail, route, bytes_, 0) {}

  /// Also for a new incarnation of the peer, to which all unacknowledged bytes are then sent.
  void establish(uint64_t id, const Subflow::Terms& terms, Time now);
  /// May follow establish() at once. If it throws, the stream keeps to its first subflow.
  void add_subflows(std::span<const RailPair> pairs, size_t handshake_size, Time now);
  uint64_t id() const { return bytes_.id; }
  StreamBytes& bytes() { return bytes_; }

  /// All or nothing. A body that is kept by reference is read until acked() has passed it. One that
  /// is copied later is read until finish_copy(), which must precede other writes and all
  /// acknowledgements. Bytes that are `for_link` are copied without gaps for datagrams' headers.
  size_t write(Bytes head, Bytes body, SendBuffer::Keeping keeping, bool awaited,
               bool for_link) noexcept {
    return bytes_.outgoing.write(head, body, keeping, awaited,
                                 for_link ? 0 : lead().path().size.segment(),
                                 backlog_limit() + lead().path().pacer.unpaced());
  }
  void finish_copy() { bytes_.outgoing.bytes().finish_copy(); }
  /// As if the last write had been `awaited`.
  void await_all() { bytes_.outgoing.await_all(); }
  /// Copies what is still needed of all zero-copy bodies.
  void end_zero_copy() { bytes_.outgoing.end_zero_copy(); }
  /// Sends what the windows and the pacer allow, and returns whether there was any.
  /// `more_follows` says that the engine has more to write, so that we keep our grant.
  bool transmit(Time now, bool more_follows = false) noexcept {
    if (flushed()) return false;
    return multipath_ ? multipath_->transmit(more_follows, now)
                      : first_.transmit({more_follows}, now);
  }
  /// Whether a device was full. It is then worth calling on_writable() before the deadline.
  bool waits_for_room() const { return bytes_.outgoing.waits_for_room; }
  /// Lets the next transmit() go on.
  void on_writable();
  size_t unsent() const { return bytes_.outgoing.unsent() + lead().owed_to_link(); }
  size_t in_flight() const { return bytes_.outgoing.in_flight(); }
  size_t largest_datagram() const { return lead().path().size.datagram(); }
  size_t burst_size() const { return lead().path().size.burst(); }
  uint64_t acked() const { return bytes_.outgoing.acked(); }
  bool flushed() const { return bytes_.outgoing.flushed(); }
  /// No unacknowledged byte is older.
  Time unacked_since() const { return bytes_.outgoing.unacked_since(); }
  /// About what the paths carry in two milliseconds. write() takes no more ahead of time, so a
  /// later message waits behind no more.
  size_t backlog_limit() const {
    return multipath_ ? multipath_->backlog_limit() : first_.backlog_limit();
  }
  /// How much of the peer's stream is in the network, by its own word: up to twice too much.
  size_t incoming_in_network() const;

  /// Whether the packet's bytes would be out of order.
  bool lacks_bytes_before(const PacketHeader& head) const {
    return static_cast<int64_t>(head.offset - first_offset(head.connection) -
                                bytes_.incoming.received()) > 0;
  }
  /// Null if there is no such subflow.
  Subflow* subflow(unsigned index) {
    return index == 0 ? &first_ : multipath_ ? multipath_->find(index) : nullptr;
  }
  /// For each authentic packet that has a subflow. Returns whether there is more to do with it.
  bool admit(const PacketHeader& head, Time now) {
    return !multipath_ || multipath_->admit(head, now);
  }
  /// The first half of taking a packet, and Subflow::on_data is the second. `payload` is without
  /// any trailer. Returns whether acked() or the room in the windows has changed.
  bool on_header(const PacketHeader& head, Bytes payload, const Reception& reception) {
    return multipath_ ? multipath_->on_header(head, payload, reception)
                      : first_.on_header(head, payload, reception);
  }

  /// The subflow of the handshake.
  Subflow& first() { return first_; }
  /// The one for short messages.
  Subflow& lead() { return multipath_ ? multipath_->lead() : first_; }
  const Subflow& lead() const { return multipath_ ? multipath_->lead() : first_; }
  bool striped() const { return bytes_.striped; }
  /// Calls `visit` with each subflow and its Multipath::State.
  template <class Visit>
  void for_each_subflow(Visit&& visit) {
    multipath_ ? multipath_->for_each(visit) : visit(first_, Multipath::State::up);
  }

  /// Probes the peer, unless it has just given a sign of life.
  void keep_alive(Time now);
  Time heard_at();
  void flush_acks();

  Time deadline() const {
    return std::min(bytes_.incoming.retry_due(),
                    multipath_ ? multipath_->deadline() : first_.deadline());
  }
  Health on_timer(Time now, Consumer& consumer);
  Duration round_trip() const { return lead().path().round_trip.smoothed(); }

 private:
  StreamBytes bytes_;
  Subflow first_;
  std::unique_ptr<Multipath> multipath_;
};

}  // namespace netshm::net
