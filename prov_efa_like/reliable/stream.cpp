#include "prov_efa_like/reliable/stream.hpp"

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

}  // namespace

Stream::Stream(DeviceState& device_state, const Route& route)
    : device_state_(device_state),
      writer_(device_state, route),
      path_(device_state.device.traits()),
      sender_(device_state),
      liveness_(device_state.peer_timeout, path_.round_trip) {}

void Stream::establish(const Terms& terms, Time now) {
  id_ = terms.id;
  writer_.establish(terms.cipher);
  path_.round_trip = RoundTrip(terms.round_trip);
  path_.size = {device_state_.device.traits(), terms.largest_datagram, writer_.overhead()};
  path_.chooser.adopt(terms.path);
  ack_path_ = path_.chooser.current();
  sender_.establish(first_offset(id_), terms.window);
  receiver_ = {};
  liveness_.establish(now);
  peer_marks_ = peer_in_network_ = 0;
  size_backlog();
}

void Stream::size_backlog() {
  backlog_limit_ =
      static_cast<uint32_t>(std::clamp(bytes_in(kTimeOfBacklog, path_.pacing_rate()), kLeastBacklog,
                                       std::max(kMostBacklogOnShortPath, path_.in_network() / 8)));
}

PacketHeader Stream::header(PacketType type, unsigned path, Time now) const {
  const ReceiverGrants& grants = device_state_.grants;
  const bool asks = type != PacketType::data && sender_.awaits_grant();
  PacketHeader head{
      .type = type,
      .flags = static_cast<uint8_t>((grants.would_wait(*this) ? PacketHeader::kCrowded : 0) |
                                    (asks ? PacketHeader::kWantsGrant : 0)),
      .window = static_cast<uint16_t>(grants.window(*this) / PacketHeader::kWindowUnit),
      .path = static_cast<uint8_t>(path),
      .in_network = static_cast<uint8_t>(std::bit_width(path_.in_network())),
      .connection = id_};
  receiver_.acknowledge(head, now);
  return head;
}

void Stream::send_control(PacketType type, Bytes payload, uint64_t offset,
                          std::optional<unsigned> path) {
  // The time of the poll that brought us here is too old to give the ack's delay.
  PacketHeader head = header(type, path.value_or(ack_path_), device_state_.device.now());
  head.offset = offset;
  std::array<AckRange, kMostAckRanges> ranges;
  if (type != PacketType::sideband) payload = std::as_bytes(receiver_.take_ranges(ranges));
  writer_.send_control(head, payload);
}

void Stream::flush_ack() {
  if (receiver_.ack_due() != kNever) send_control(PacketType::ack);
}

void Stream::send_probe(Time now, unsigned path) {
  send_control(PacketType::probe, {}, now.time_since_epoch().count(), path);
}

Wait Stream::wait() const {
  return sender_.flushed() || sender_.awaits_grant() ? Wait::for_sign_of_life : Wait::for_ack;
}

bool Stream::transmit(Time now, bool more_follows) noexcept {
  if (sender_.flushed()) return false;
  if (sender_.asks_for_grant(path_, now)) send_control(PacketType::ack);
  const PacketHeader head = header(PacketType::data, path_.chooser.current(), now);
  const size_t datagrams = sender_.transmit(path_, writer_, head, more_follows, now);
  if (datagrams == 0) {
    liveness_.await(wait(), now);
    return false;
  }
  receiver_.on_piggybacked();
  liveness_.on_sent(datagrams > 1, now);
  return true;
}

bool Stream::on_header(const PacketHeader& head, Bytes payload, const Reception& reception) {
  const Time now = reception.now;
  bool opened = false;
  size_t marks = 0;
  // An old packet, delayed or repeated, says nothing about the present.
  if (receiver_.on_header(head)) [[likely]] {
    liveness_.on_heard(now);
    const bool waited_for_grant = sender_.awaits_grant();
    opened = sender_.on_window(head);
    marks = static_cast<uint16_t>(head.marks - std::exchange(peer_marks_, head.marks));
    peer_in_network_ = std::min<uint8_t>(head.in_network, std::bit_width(kStreamWindow));
    if (sender_.flushed()) {
      liveness_.stop();
    } else if (waited_for_grant) {
      liveness_.restart(wait(), now);  // we go on probing, as the grant may be lost
    }
  }
  Time probed_at;
  if (head.type == PacketType::data) [[likely]] {
    if (sender_.position_of_ack(head) == acked()) return opened;
  } else {
    if (head.flags & PacketHeader::kWantsGrant) device_state_.grants.on_request(*this, now);
    if (head.type == PacketType::probe)
      send_control(PacketType::probe_reply, {}, head.offset, head.path);
    if (head.type == PacketType::probe_reply) probed_at = on_probe_reply(head, now);
  }
  return (!sender_.flushed() && read_ack(head, payload, probed_at, marks, reception)) || opened;
}

/// Returns when the probe left, if the reply speaks for the path that data takes.
Time Stream::on_probe_reply(const PacketHeader& head, Time now) {
  if (head.offset > uint64_t(now.time_since_epoch().count())) return {};
  const Time sent{Duration(head.offset)};
  if (!path_.chooser.on_reply(head.path, sent, now)) return {};
  path_.round_trip.sample(now - sent);
  return sent;
}

bool Stream::read_ack(const PacketHeader& head, Bytes payload, Time probed_at, size_t marks,
                      const Reception& reception) {
  const uint64_t before = sender_.position_of_ack(head);
  if (!sender_.has_sent(before)) return false;
  Acknowledgement ack{.before = std::max(before, acked()), .probed_at = probed_at};
  PathState::Feedback feedback{.arrived = reception.arrived, .marks = marks};
  // A reply to a probe may echo a packet whose first ack was lost long ago.
  feedback.is_prompt = head.type == PacketType::ack || head.type == PacketType::data;
  if (head.flags & PacketHeader::kEchoes) {
    ack.echo = expand(head.echo, writer_.next_number() - 1);
    if (head.ack_delay != PacketHeader::kLongAckDelay) feedback.ack_delay = head.ack_delay * 1us;
  }
  std::array<Range, kMostAckRanges> ranges;
  ack.shows_gaps = head.type != PacketType::data && head.type != PacketType::sideband;
  if (ack.shows_gaps) ack.ranges = read_ranges(payload, writer_.next_number(), ranges);
  return on_ack(ack, feedback, reception.now);
}

bool Stream::on_ack(const Acknowledgement& ack, const PathState::Feedback& feedback, Time now) {
  const StreamSender::Progress progress = sender_.on_ack(path_, ack, feedback, now);
  if (progress.lost) liveness_.on_loss(path_.size.strikes());
  if (progress.acked_packets == 0 && !progress.advanced) return progress.lost;
  liveness_.on_progress();
  if (sender_.flushed()) {
    liveness_.stop();
  } else {
    liveness_.restart(wait(), now);
  }
  size_backlog();
  if (const auto rival =
          path_.chooser.rival(progress.acked_packets, receiver_.received(), round_trip(), now)) {
    send_probe(now, path_.chooser.current());
    send_probe(now, *rival);
  }
  return true;
}

void Stream::on_data(const PacketHeader& head, Bytes payload, Consumer& consumer,
                     const Reception& reception) {
  ReceiverGrants& grants = device_state_.grants;
  ack_path_ = head.path;
  const bool must_wait =
      grants.on_data(*this, payload.size(), head.flags & PacketHeader::kWantsGrant, reception.now);
  receiver_.on_data(head, payload, reception, consumer, device_state_.early_bytes);
  receiver_.schedule_ack(head, grants.window(*this), must_wait || reception.marked,
                         path_.round_trip, reception.now);
}

void Stream::keep_alive(Time now) {
  if (liveness_.probe_due() == kNever && !liveness_.heard_lately(now)) probe(now);
}

void Stream::probe(Time now) {
  send_probe(now, path_.chooser.current());
  liveness_.await(Wait::for_sign_of_life, now);
}

Time Stream::deadline() const {
  return std::min({receiver_.ack_due(), receiver_.retry_due(), sender_.transmit_due(),
                   sender_.loss_due(), liveness_.probe_due()});
}

Stream::Health Stream::on_timer(Time now, Consumer& consumer) {
  if (now >= receiver_.retry_due()) receiver_.retry(consumer, now);
  const bool lost = now >= sender_.loss_due() && on_ack({acked()}, {}, now);
  if (lost || now >= sender_.transmit_due()) transmit(device_state_.device.now());
  if (now >= receiver_.ack_due()) flush_ack();
  if (now < liveness_.probe_due()) return Health::fine;

  const Health health = liveness_.on_timer(wait(), now);
  if (health == Health::dead || health == Health::stuck) return health;
  // The peer's own packets may reach us while ours are lost, so a path is judged by progress.
  const unsigned path =
      path_.chooser.for_probe(liveness_.waited(now), path_.round_trip.probe_timeout());
  // Only the first path hears of ICMP errors, of which a host sends few, so it must ask first.
  if (path != 0 && health == Health::unanswered) send_probe(now, 0);
  send_probe(now, path);
  return sender_.flushed() ? Health::unanswered : health;  // keep_alive() sent the first probe
}

}  // namespace netshm::net
