#include "prov_efa_like/reliable/stream.hpp"

namespace netshm::net {
namespace {

constexpr size_t kMostAckRanges = 64;
constexpr Duration kLongestBackoff = 200ms;
constexpr Duration kFreshSignOfLife = 100ms;
// A process that was stopped itself must ask a few times before it blames its peers.
constexpr uint32_t kProbesBeforeDeath = 6;
// So many losses in a row, of the smallest datagrams, are no longer chance.
constexpr uint8_t kStrikesBeforeGivingUp = 16;

/// The ranges that are plausible for a stream of which `sent` bytes have left.
std::span<const Range> read_ranges(Bytes payload, uint64_t before, uint64_t sent,
                                   std::array<Range, kMostAckRanges>& out) {
  size_t count = 0;
  for (uint64_t floor = before; payload.size() >= sizeof(AckRange) && count < out.size(); ++count) {
    const auto range = load<AckRange>(payload.data());
    out[count] = {before + range.begin, before + range.end};
    if (out[count].begin < floor || range.end <= range.begin || out[count].end > sent) break;
    floor = out[count].end;
    payload = payload.subspan(sizeof range);
  }
  return {out.data(), count};
}

}  // namespace

void Stream::establish(const Terms& terms, Time now) {
  terms_ = terms;
  tx_base_ = first_offset(terms.id) - acked_;
  next_ = acked_;
  if (flight_) flight_->forget();
  peer_window_ = terms.window;
  peer_is_crowded_ = false;
  use_datagram_size(terms.largest_datagram);
  paths_.adopt(terms.path);
  ack_path_ = paths_.current();
  received_ = unacked_weight_ = probes_ = futile_probes_ = 0;
  early_ = {};
  ack_at_ = probe_at_ = kNever;
  heard_at_ = now;
}

PacketHeader Stream::header(PacketType type, unsigned path) const {
  const bool asks = type != PacketType::data && awaits_turn();
  return {.type = type,
          .flags = static_cast<uint8_t>(
              (device_state_.grants.would_wait(*this) ? PacketHeader::kCrowded : 0) |
              (asks ? PacketHeader::kMoreFollows : 0)),
          .window =
              static_cast<uint16_t>(device_state_.grants.window(*this) / PacketHeader::kWindowUnit),
          .path = static_cast<uint8_t>(path),
          .connection = terms_.id,
          .ack = first_offset(terms_.id) + received_};
}

void Stream::send_control(PacketType type, Bytes payload, uint64_t offset,
                          std::optional<unsigned> path) {
  PacketHeader head = header(type, path.value_or(ack_path_));
  head.offset = offset;
  std::array<AckRange, kMostAckRanges> ranges;
  if (type != PacketType::note) {
    const size_t room =
        (device_state_.device.traits().sizes.back() - sizeof head) / sizeof(AckRange);
    const size_t count = std::min({early_.ranges().size(), ranges.size(), room});
    for (size_t i = 0; i < count; ++i) {
      ranges[i] = {static_cast<uint32_t>(early_.ranges()[i].begin - received_),
                   static_cast<uint32_t>(early_.ranges()[i].end - received_)};
    }
    if (count < early_.ranges().size()) head.flags |= PacketHeader::kMoreRanges;
    payload = std::as_bytes(std::span(ranges.data(), count));
    ack_at_ = kNever;
    unacked_weight_ = 0;
  }
  head.size = static_cast<uint16_t>(sizeof head + payload.size());
  device_state_.send(locator_, head.path, bytes_of(head),
                     payload);  // if it fails, it counts as lost
}

void Stream::flush_ack() {
  if (ack_at_ != kNever) send_control(PacketType::ack);
}

bool Stream::on_header(const PacketHeader& head, Bytes payload, Time now) {
  heard_at_ = now;
  probes_ = 0;
  const size_t window = size_t{head.window} * PacketHeader::kWindowUnit;
  const size_t earlier = std::exchange(peer_window_, window);
  peer_is_crowded_ = head.flags & PacketHeader::kCrowded;
  const bool changed = earlier < window && (window_limited_ || earlier == 0);
  const uint64_t before = head.ack - tx_base_;
  if (!flight_ || !flight_->has_packets()) {
    probe_at_ = kNever;
    // The word that our turn has come may be lost.
    if (awaits_turn()) await_answer(now, backoff(kBackoffOfLiveness));
  }
  if (head.type == PacketType::data && before == acked_) [[likely]]
    return changed;
  if (head.type != PacketType::data && head.flags & PacketHeader::kMoreFollows)
    device_state_.grants.on_request(*this, now);
  if (head.type == PacketType::probe)
    send_control(PacketType::probe_reply, {}, head.offset, head.path);

  Acknowledgement ack{before};
  // First, because a reply over a slow path is likely to have been overtaken.
  if (head.type == PacketType::probe_reply &&
      head.offset <= uint64_t(now.time_since_epoch().count())) {
    const Time sent{Duration(head.offset)};
    if (paths_.on_reply(head.path, sent, now)) {
      ack.probed_at = sent;
      round_trip_.sample(now - sent);
    }
  }
  if (before < acked_ || before > next_) return changed;  // overtaken by a newer one, or nonsense

  std::array<Range, kMostAckRanges> ranges;
  if (head.type != PacketType::data && head.type != PacketType::note) {
    ack.ranges = read_ranges(payload, before, next_, ranges);
    if (head.flags & PacketHeader::kMoreRanges && !ack.ranges.empty())
      ack.horizon = ack.ranges.back().end;
  }
  return (flight_ && on_ack(ack, now)) || changed;
}

void Stream::on_data(const PacketHeader& head, Bytes payload, Consumer& consumer, Time now) {
  const uint64_t offset = head.offset - first_offset(terms_.id);
  const auto ahead = static_cast<int64_t>(offset - received_);
  unacked_weight_ += Flight::weight(payload.size());
  ack_path_ = head.path;
  const bool backlog = head.flags & PacketHeader::kMoreFollows;
  bool urgent = device_state_.grants.on_data(*this, payload.size(), backlog, now) ||
                head.flags & PacketHeader::kAckNow || ahead != 0 || !early_.empty();

  if (ahead <= 0 && 0 - uint64_t(ahead) < payload.size()) [[likely]] {
    payload = payload.subspan(-ahead);
    const size_t taken = consumer.consume(payload);
    received_ += taken;
    if (!early_.empty()) deliver_early_bytes(consumer, now);
  } else if (ahead > 0 && uint64_t(ahead) + payload.size() <= kStreamWindow && !payload.empty()) {
    early_.keep(device_state_.early_bytes, received_, offset, payload);
  }

  urgent |= unacked_weight_ * 4 >= std::min(device_state_.grants.window(*this), 2 * kMiB);
  // At the end of a message even an urgent one waits for the next poll: a reply may come first.
  const Duration soon = backlog ? 0ns : 1ns;
  const Duration later = backlog ? 16 * kAckDelay : kAckDelay;
  ack_at_ = std::min(ack_at_, now + (urgent ? soon : later));
}

void Stream::deliver_early_bytes(Consumer& consumer, Time now) {
  for (Bytes run = early_.advance_to(received_); !run.empty(); run = early_.advance_to(received_)) {
    const size_t taken = consumer.consume(run);
    received_ += taken;
    if (taken == run.size()) continue;
    early_.advance_to(received_);
    retry_at_ =
        std::min(retry_at_, now + 1ms);  // we have acknowledged them, so they will not come again
    return;
  }
}

Duration Stream::backoff(unsigned attempts) const {
  const Duration timeout = device_state_.peer_timeout;
  const Duration longest = timeout > 0s ? std::min(kLongestBackoff, timeout / 16) : kLongestBackoff;
  const Duration first = round_trip_.probe_timeout();
  return std::max(first, std::min(first * (1 << std::min(attempts, 16U)), longest));
}

void Stream::await_answer(Time now, Duration patience) {
  if (probe_at_ != kNever) return;
  waiting_since_ = now;
  probe_at_ = now + patience;
}

void Stream::send_probe(Time now, unsigned path) {
  send_control(PacketType::probe, {}, now.time_since_epoch().count(), path);
}

void Stream::probe(Time now) {
  if (probe_at_ != kNever || now - heard_at_ < kFreshSignOfLife) return;
  send_probe(now, paths_.current());
  await_answer(now, backoff(kBackoffOfLiveness));
}

Time Stream::deadline() const {
  return std::min({ack_at_, probe_at_, retry_at_, flight_ ? flight_->loss_deadline() : kNever});
}

Stream::Health Stream::on_timer(Time now, Consumer& consumer) {
  bool may_send = false;
  if (now >= retry_at_) {
    retry_at_ = kNever;
    deliver_early_bytes(consumer, now);
    may_send = true;
  }
  if (flight_ && now >= flight_->loss_deadline()) may_send |= on_ack({acked_}, now);
  if (may_send) transmit(now);
  if (now >= ack_at_) flush_ack();
  if (now < probe_at_) return Health::fine;

  const Duration silence = now - std::max(heard_at_, waiting_since_);
  if (device_state_.peer_timeout > 0s && silence >= device_state_.peer_timeout &&
      probes_ >= kProbesBeforeDeath) {
    return Health::dead;
  }
  if (device_state_.peer_timeout > 0s && now - waiting_since_ >= device_state_.peer_timeout &&
      size_strikes_ >= kStrikesBeforeGivingUp) {
    return Health::stuck;
  }
  // The peer's own packets may reach us while ours are lost, so a path is judged by progress.
  const unsigned path = paths_.for_probe(now - waiting_since_);
  // Only the first path hears of ICMP errors, of which a host sends few, so it must be the first to
  // ask.
  if (path != 0 && probes_ > 0) send_probe(now, 0);
  send_probe(now, path);
  const bool urgent = flight_ && !awaits_turn();
  probe_at_ = now + backoff(urgent ? ++futile_probes_ : kBackoffOfLiveness + probes_);
  return ++probes_ > 1 || !flight_ ? Health::unanswered : Health::fine;
}

}  // namespace netshm::net
