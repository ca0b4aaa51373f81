#include "prov_efa_like/reliable/subflow.hpp"

#include <bit>

namespace netshm::net {
namespace {

using Wait = Liveness::Wait;

constexpr Duration kTimeOfBacklog = 1600us;  // at the pacing rate, which is above the path's
constexpr size_t kLeastBacklog = 16 * kKiB;
constexpr size_t kMostBacklogOnShortPath = 512 * kKiB;

/// The latest number up to `latest` that ends in these bits.
PacketNumber expand(uint32_t bits, PacketNumber latest) {
  return latest - std::min<PacketNumber>(static_cast<uint32_t>(latest - bits), latest);
}

/// The ranges in an ack's payload, as far as they rise.
std::span<const Range> read_ranges(Bytes payload, PacketNumber next,
                                   std::array<Range, kMostAckRanges>& out) {
  size_t count = 0;
  for (uint64_t floor = 0; payload.size() >= sizeof(AckRange) && count < out.size(); ++count) {
    const auto range = load<AckRange>(payload.data());
    out[count] = {expand(range.begin, next), expand(range.end, next)};
    if (out[count].begin < floor || out[count].end <= out[count].begin) break;
    floor = out[count].end;
    payload = payload.subspan(sizeof range);
  }
  return {out.data(), count};
}

/// A *train* is a run of data packets whose headers differ only in a rising number and offset.
/// Returns whether the packet is in that of `first`, `place` packets behind it.
bool is_in_train(const std::byte* packet, const PacketHeader& first, size_t place) {
  constexpr size_t kNumber = offsetof(PacketHeader, number);
  constexpr size_t kAck = offsetof(PacketHeader, ack);
  const size_t distance = place * (first.size - sizeof first);
  return load<uint64_t>(packet + kNumber) == first.number + place &&
         load<uint64_t>(packet + offsetof(PacketHeader, offset)) == first.offset + distance &&
         std::memcmp(packet, &first, kNumber) == 0 &&
         std::memcmp(packet + kAck, &bytes_of(first)[kAck], sizeof first - kAck) == 0;
}

}  // namespace

Subflow::Subflow(DeviceState& device_state, const Route& route, StreamBytes& stream, unsigned index)
    : rail(device_state),
      stream_(stream),
      writer_(rail, route, index),
      path_(rail.device.traits()),
      sender_(rail, stream.outgoing, index),
      liveness_(rail.peer_timeout, path_.round_trip) {}

void Subflow::establish(const Terms& terms, Time now) {
  writer_.establish(terms.cipher);
  path_.round_trip = RoundTrip(terms.round_trip);
  path_.size = {rail.device.traits(), terms.largest_datagram, writer_.overhead()};
  path_.chooser.adopt(terms.path);
  ack_path_ = path_.chooser.current();
  sender_.establish(terms.window);
  acks_ = {};
  liveness_.establish(now);
  peer_marks_ = peer_in_network_ = 0;
  size_backlog();
}

void Subflow::size_backlog() {
  backlog_limit_ =
      static_cast<uint32_t>(std::clamp(bytes_in(kTimeOfBacklog, path_.pacing_rate()), kLeastBacklog,
                                       std::max(kMostBacklogOnShortPath, path_.in_network() / 8)));
}

PacketHeader Subflow::header(PacketType type, unsigned path, Time now) const {
  const ReceiverGrants& grants = rail.grants;
  const bool asks = type != PacketType::data && sender_.awaits_grant();
  PacketHeader head{
      .type = type,
      .flags = static_cast<uint8_t>((grants.would_wait(*this) ? PacketHeader::kCrowded : 0) |
                                    (asks ? PacketHeader::kWantsGrant : 0)),
      .window = static_cast<uint16_t>(grants.window(*this) / PacketHeader::kWindowUnit),
      .path = static_cast<uint8_t>(path),
      .in_network = static_cast<uint8_t>(
          std::bit_width(std::max(path_.in_network(), tcp_ ? tcp_->in_network() : 0))),
      .connection = stream_.id};
  acks_.acknowledge(head, stream_.incoming, now);
  return head;
}

void Subflow::send_control(PacketType type, Bytes payload, uint64_t offset,
                           std::optional<unsigned> path) {
  // The time of the poll that brought us here is too old to give the ack's delay.
  PacketHeader head = header(type, path.value_or(ack_path_), rail.device.now());
  head.offset = offset;
  std::array<AckRange, kMostAckRanges> ranges;
  if (type != PacketType::sideband)
    payload = std::as_bytes(acks_.take_ranges(stream_.incoming, ranges));
  writer_.send_control(head, payload, is_silent());
}

void Subflow::flush_ack() {
  if (acks_.ack_due() != kNever) send_control(PacketType::ack);
}

void Subflow::send_probe(Time now, unsigned path) {
  send_control(PacketType::probe, {}, now.time_since_epoch().count(), path);
}

bool Subflow::must_wait() const {
  return !stream_.outgoing.flushed() && (leads_ || busy() || sender_.awaits_grant());
}

Wait Subflow::wait() const {
  return stream_.outgoing.flushed() || sender_.awaits_grant() ? Wait::for_sign_of_life
                                                              : Wait::for_ack;
}

bool Subflow::transmit(SubflowSender::Turn turn, Time& now) noexcept {
  const size_t unsent = stream_.outgoing.unsent();
  if (tcp_) [[unlikely]] {
    if (tcp_->owed() > 0) tcp_->finish_run();
    // Lost bytes take datagrams, which repair them sooner.
    if (tunnels() || (tcp_->takes(unsent) && !sender_.flight().next_lost(stream_.outgoing.acked())))
      return transmit_on_link(turn, now);
  }
  if (sender_.asks_for_grant(path_, now)) send_control(PacketType::ack);
  const PacketHeader head = header(PacketType::data, path_.chooser.current(), now);
  const Time start = now;
  const size_t datagrams = sender_.transmit(path_, writer_, head, turn, now);
  if (datagrams == 0) {
    if (must_wait()) liveness_.await(wait(), now);
    return false;
  }
  acks_.on_piggybacked();
  liveness_.on_sent(datagrams > 1, sender_.expects_late_ack(), now);
  if (tcp_) [[unlikely]] {
    const size_t sent = unsent - stream_.outgoing.unsent();
    SendCosts& costs = rail.links->costs;
    if (sent == unsent && now > start) costs.on_sent(false, sent, now - start);
    if (costs.favours_tcp(unsent)) tcp_->bulk_in_datagrams += sent;
  }
  return true;
}

bool Subflow::transmit_on_link(SubflowSender::Turn turn, Time& now) {
  size_t sent = 0;
  if (sender_.leave_to_link(path_, now) && (!tunnels() || writer_.tunnel()->link()) &&
      tcp_->takes_bulk)
    sent = tcp_->transmit(writer_, header(PacketType::bulk, 0, now), sender_.flight(), turn);
  if (sent == 0) {
    if (must_wait()) liveness_.await(wait(), now);
    return false;
  }
  const bool is_long = sent >= SendCosts::kShortestOverTcp;
  if (is_long) {
    const Time start = std::exchange(now, rail.device.now());
    rail.links->costs.on_sent(true, sent, now - start);
  }
  acks_.on_piggybacked();
  liveness_.on_sent(is_long, true, now);
  return true;
}

void Subflow::set_tunnel(Tunnel* tunnel) {
  writer_.set_tunnel(tunnel);
  if (tunnel && !stream_.outgoing.flushed()) sender_.flight().abandon();
}

void Subflow::on_link_lost() {
  const Range lost = tcp_->take_undelivered();
  if (lost.size() > 0) sender_.flight().add_lost(lost);
}

bool Subflow::on_header(const PacketHeader& head, Bytes payload, const Reception& reception) {
  const Time now = reception.now;
  bool opened = false;
  size_t marks = 0;
  // An old packet, delayed or repeated, says nothing about the present.
  if (acks_.on_header(head)) [[likely]] {
    liveness_.on_heard(now);
    const bool waited_for_grant = sender_.awaits_grant();
    opened = sender_.on_window(head);
    marks = static_cast<uint16_t>(head.marks - std::exchange(peer_marks_, head.marks));
    peer_in_network_ = std::min<uint8_t>(head.in_network, std::bit_width(kStreamWindow));
    if (!must_wait()) {
      liveness_.stop();
    } else if (waited_for_grant) {
      liveness_.restart(wait(), now);  // we go on probing, as the grant may be lost
    }
  }
  Time probed_at;
  if (carries_data(head.type)) [[likely]] {
    if (stream_.outgoing.position_of_ack(head) == sender_.acked()) return opened;
  } else {
    if (head.flags & PacketHeader::kWantsGrant) rail.grants.on_request(*this, now);
    if (head.type == PacketType::probe)
      send_control(PacketType::probe_reply, {}, head.offset, head.path);
    if (head.type == PacketType::probe_reply) probed_at = on_probe_reply(head, now);
  }
  return (!stream_.outgoing.flushed() && read_ack(head, payload, probed_at, marks, reception)) ||
         opened;
}

/// Returns when the probe left, if the reply speaks for the path that data takes.
Time Subflow::on_probe_reply(const PacketHeader& head, Time now) {
  if (head.offset > uint64_t(now.time_since_epoch().count())) return {};
  answered_at_ = now;
  const Time sent{Duration(head.offset)};
  if (!path_.chooser.on_reply(head.path, sent, now)) return {};
  path_.round_trip.sample(sent, now);
  return sent;
}

bool Subflow::read_ack(const PacketHeader& head, Bytes payload, Time probed_at, size_t marks,
                       const Reception& reception) {
  const uint64_t before = stream_.outgoing.position_of_ack(head);
  if (!stream_.outgoing.has_sent(before)) return false;
  Acknowledgement ack{.before = std::max(before, sender_.acked()), .probed_at = probed_at};
  PathState::Feedback feedback{.arrived = reception.arrived, .marks = marks};
  // A reply to a probe may echo a packet whose first ack was lost long ago.
  feedback.is_prompt = head.type == PacketType::ack || head.type == PacketType::data;
  if (head.flags & PacketHeader::kEchoes) {
    ack.echo = expand(head.echo, writer_.next_number() - 1);
    if (head.ack_delay != PacketHeader::kLongAckDelay) feedback.ack_delay = head.ack_delay * 1us;
  }
  std::array<Range, kMostAckRanges> ranges;
  ack.shows_gaps = !carries_data(head.type) && head.type != PacketType::sideband;
  if (ack.shows_gaps) ack.ranges = read_ranges(payload, writer_.next_number(), ranges);
  return on_ack(ack, feedback, reception.now);
}

bool Subflow::on_ack(const Acknowledgement& ack, const PathState::Feedback& feedback, Time now) {
  const SubflowSender::Progress progress = sender_.on_ack(path_, ack, feedback, now);
  if (progress.lost) liveness_.on_loss(path_.size.strikes());
  if (progress.acked_packets == 0 && !progress.advanced) return progress.lost;
  if (progress.acked_packets > 0) answered_at_ = now;
  liveness_.on_progress();
  if (must_wait()) {
    liveness_.restart(wait(), now);
  } else {
    liveness_.stop();
  }
  size_backlog();
  if (const auto rival = path_.chooser.rival(progress.acked_packets, stream_.incoming.received(),
                                             path_.round_trip.smoothed(), now)) {
    send_probe(now, path_.chooser.current());
    send_probe(now, *rival);
  }
  return true;
}

void Subflow::on_data(const PacketHeader& head, Bytes payload, StreamReceiver::Consumer& consumer,
                      const Reception& reception) {
  ack_path_ = head.path;
  if (head.flags & PacketHeader::kAwaited)
    stream_.awaited = head.offset - first_offset(head.connection) + payload.size();
  acks_.on_data(head, payload, reception, stream_.incoming, consumer, stream_.pool);
  on_payload(head, payload.size(), reception);
}

size_t Subflow::on_train(const PacketHeader& head, Bytes packets,
                         StreamReceiver::Consumer& consumer, const Reception& reception) {
  StreamReceiver& incoming = stream_.incoming;
  const size_t payload = head.size - sizeof head;
  const uint64_t start = head.offset - first_offset(head.connection) + payload;
  if (!acks_.is_up_to_date(head) || incoming.has_gap() || incoming.received() != start) return 0;
  size_t count = 0;
  for (; packets.size() >= head.size && is_in_train(packets.data(), head, count + 1); ++count) {
    // If memory is short, the usual way sees this packet again.
    if (!incoming.accept(start + count * payload, packets.subspan(sizeof head, payload), consumer,
                         stream_.pool, reception.now)) {
      break;
    }
    packets = packets.subspan(head.size);
  }
  acks_.on_train(count, payload, reception.marked);
  if (count > 0) on_payload(head, count * payload, reception);
  return count * head.size;
}

void Subflow::on_payload(const PacketHeader& head, size_t size, const Reception& reception) {
  ReceiverGrants& grants = rail.grants;
  const bool lacks_grant =
      grants.on_data(*this, size, head.flags & PacketHeader::kWantsGrant, reception.now);
  rail.received_bytes += size;
  const bool urgent = lacks_grant || reception.marked || acks_.suspects_loss(stream_.striped);
  acks_.schedule_ack(head, grants.window(*this), urgent, path_.round_trip, reception.now);
  answer_if_awaited();
}

void Subflow::on_bulk(const PacketHeader& head, size_t size, bool ends, Time now) {
  rail.received_bytes += size;
  rail.links->received_bytes += size;
  liveness_.on_heard(now);
  acks_.on_bulk(size, ends ? head.flags : PacketHeader::kMoreFollows, now);
  answer_if_awaited();
}

/// In this very poll, as our application may not make another for a long time. Earlier bytes can
/// come later than the packet that has asked, by a repair or in another way.
void Subflow::answer_if_awaited() {
  if (stream_.awaited > 0 && stream_.incoming.received() >= stream_.awaited) {
    stream_.awaited = 0;
    acks_.ack_at_once();
  }
}

void Subflow::probe(Time now) {
  send_probe(now, path_.chooser.current());
  liveness_.await(Wait::for_sign_of_life, now);
}

void Subflow::probe_once(bool searching, Time now) {
  send_probe(now, searching ? path_.chooser.search() : path_.chooser.current());
}

bool Subflow::may_resume(Time now) {
  const bool lost = now >= sender_.loss_due() && on_ack({sender_.acked()}, {}, now);
  return lost || now >= sender_.transmit_due();
}

Subflow::Health Subflow::on_timer(Time now) {
  if (now >= acks_.ack_due()) flush_ack();
  if (now < liveness_.probe_due()) return Health::fine;

  const Health health = liveness_.on_timer(wait(), rail.retries, now);
  if (health == Health::dead || health == Health::stuck) return health;
  // The peer's own packets may reach us while ours are lost, so a path is judged by progress.
  const unsigned path =
      path_.chooser.for_probe(liveness_.waited(now), path_.round_trip.probe_timeout());
  // Only the first path hears of ICMP errors, of which a host sends few, so it must ask first.
  if (path != 0 && health == Health::unanswered) send_probe(now, 0);
  send_probe(now, path);
  return stream_.outgoing.flushed() ? Health::unanswered : health;  // probe() sent the first
}

void Subflow::on_flushed() {
  sender_.rest();
  liveness_.on_progress();
  liveness_.stop();
}

void Subflow::hand_over_to(Subflow& heir) {
  if (tcp_ && tcp_->link) {
    tcp_->link->close();
    on_link_lost();
  }
  heir.sender_.take_over(sender_);
  liveness_.give_up();
  ++rail.failovers;
}

void Subflow::start_over(Duration round_trip) {
  path_.start_over(round_trip);
  size_backlog();
}

}  // namespace netshm::net
