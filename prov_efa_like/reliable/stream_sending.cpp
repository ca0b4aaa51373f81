#include "prov_efa_like/reliable/stream.hpp"

namespace netshm::net {
namespace {

// A later message waits behind no more than this.
constexpr size_t kMostUnsent = 512 * kKiB;
constexpr size_t kMostCopiedBytes = 16 * kMiB;  // of all connections that share a device
constexpr Duration kRetryWhenBusy = 50us;

// Probes that pass while data is lost again and again mean a narrow hop that says nothing.
constexpr uint8_t kStrikesForShrinking = 5;
constexpr Duration kTimeBeforeGrowing = 10s;

}  // namespace

size_t Stream::write(Bytes head, Bytes body, bool lend) noexcept {
  if (flight_ && (unsent() >= kMostUnsent || device_state_.copies.lent() >= kMostCopiedBytes ||
                  flight_->buffer.end() - acked_ >= 2 * kStreamWindow)) {
    return 0;
  }
  try {
    if (!flight_) {
      flight_ = device_state_.take_flight();
      flight_->buffer.start_at(acked_);
      flight_->first_written = kNever;  // transmit() knows the time
    }
    flight_->buffer.append(head, lend ? Bytes() : body, lend ? body : Bytes());
    return head.size() + body.size();
  } catch (const std::bad_alloc&) {
    if (flight_ && flight_->buffer.empty()) flight_.reset();
    return 0;
  }
}

void Stream::return_loans() {
  if (flight_) flight_->buffer.return_loans();
}

size_t Stream::window() const {
  return std::min(congestion_.size(segment()),
                  std::max(peer_window_, 2 * Flight::weight(segment())));
}

void Stream::use_datagram_size(size_t size) {
  datagram_size_ = size;
  const Device::Traits& traits = device_state_.device.traits();
  burst_size_ =
      segment() * std::clamp<size_t>(traits.burst_bytes / datagram_size_, 1,
                                     std::min(traits.burst_datagrams, DeviceState::kMostDatagrams));
}

void Stream::transmit(Time now, bool more_follows) noexcept {
  if (!flight_) return;
  flight_->first_written = std::min(flight_->first_written, now);
  if (now >= grow_datagrams_at_ && size_strikes_ == 0) {
    use_datagram_size(terms_.largest_datagram);
    grow_datagrams_at_ = kNever;
  }
  if (peer_is_crowded_ && unsent() > window() && !flight_->has_packets()) [[unlikely]] {
    // To ask with data would cost a wake-up, just to be told to wait.
    peer_is_crowded_ = false;
    peer_window_ = 0;
    send_control(PacketType::ack);
  }
  for (;;) {
    Range* lost = flight_->next_lost(acked_);
    const Range wanted =
        lost ? *lost : Range{next_, std::min(flight_->buffer.end(), acked_ + kStreamWindow)};
    if (wanted.size() == 0) return;
    if (peer_window_ == 0 && !lost) return await_answer(now, backoff(kBackoffOfLiveness));
    // Two even bursts let the receiver work on the first while the second leaves.
    const bool halves = wanted.size() > burst_size_ && wanted.size() < 2 * burst_size_;
    size_t size =
        std::min(halves ? round_up(wanted.size() / 2, segment()) : wanted.size(), burst_size_);
    const size_t room = window() - std::min(window(), flight_->in_flight());
    if (room < Flight::weight(size)) {
      window_limited_ = true;
      // Dribbling out what each acknowledgement frees would cost a call for every few packets.
      if (flight_->has_packets() && (room < segment() || room < window() / 4)) return;
      size = std::min(size, std::max(room / segment(), size_t{1}) * segment());
    }
    const size_t sent =
        send_burst({wanted.begin, wanted.begin + size}, lost != nullptr, more_follows, now);
    if (sent == 0) return;
    if (lost) {
      flight_->next_lost(acked_)->begin += sent;
    } else {
      next_ += sent;
    }
  }
}

/// Returns how many of the bytes left.
size_t Stream::send_burst(Range bytes, bool again, bool more_follows, Time now) {
  try {
    flight_->reserve(bytes.size() <= segment() ? 1 : bytes.size() / segment() + 1);
  } catch (const std::bad_alloc&) {
    retry_at_ = now + kRetryWhenBusy;
    return 0;
  }
  // In memory: a local one would be put together for each packet, and stall the copy.
  PacketHeader& first = device_state_.headers[0] = header(PacketType::data, paths_.current());
  if (more_follows || std::max(bytes.end, next_) < flight_->buffer.end())
    first.flags |= PacketHeader::kMoreFollows;
  SendBuffer::Reader reader(flight_->buffer, bytes.begin);
  size_t datagrams = 0;
  size_t parts = 0;
  uint64_t position = bytes.begin;
  while (position < bytes.end && parts + 2 <= DeviceState::kMostParts) {
    PacketHeader& head = device_state_.headers[datagrams] = first;
    head.offset = tx_base_ + position;
    device_state_.parts[parts++] = {&head, sizeof head};
    const uint64_t start = position;
    const uint64_t end = std::min<uint64_t>(start + segment(), bytes.end);
    while (position < end && parts < DeviceState::kMostParts) {
      position += (device_state_.parts[parts++] = reader.next(end - position)).iov_len;
    }
    head.size = static_cast<uint16_t>(sizeof head + position - start);
    device_state_.ends[datagrams++] = static_cast<uint16_t>(parts);
  }
  const bool half_full = 2 * (flight_->in_flight() + position - bytes.begin) > window();
  window_limited_ |= half_full;
  if (again || half_full) device_state_.headers[datagrams - 1].flags |= PacketHeader::kAckNow;

  const int error = device_state_.device.send({locator_,
                                               first.path,
                                               datagram_size_,
                                               {device_state_.parts.data(), parts},
                                               {device_state_.ends.data(), datagrams}});
  const bool shrinks =
      error == EMSGSIZE && datagram_size_ > device_state_.device.traits().sizes.back();
  if (shrinks) limit_datagrams(datagram_size_ - 1, now);
  if (error == EAGAIN || shrinks) {
    retry_at_ = now + kRetryWhenBusy;
    return 0;
  }
  // After any other error they count as lost on the way.
  for (const PacketHeader& head : std::span(device_state_.headers.data(), datagrams)) {
    const uint64_t start = head.offset - tx_base_;
    flight_->sent({start, start + head.size - sizeof head}, now, again);
  }
  if (again) device_state_.retransmissions += datagrams;
  if (early_.empty()) {
    ack_at_ = kNever;
    unacked_weight_ = 0;
  }
  await_answer(now, backoff(futile_probes_));
  // The wait starts with the last packet, which takes a while to leave if it ends a long burst.
  const Time due = (datagrams > 1 ? device_state_.device.now() : now) + backoff(futile_probes_);
  probe_at_ = futile_probes_ == 0 && datagrams > 1 ? due : std::min(probe_at_, due);
  return position - bytes.begin;
}

bool Stream::on_ack(const Acknowledgement& ack, Time now) {
  const Flight::Outcome outcome = flight_->on_ack(ack, now, round_trip_.loss_delay());
  const bool advanced = ack.before > acked_;
  if (advanced) {
    acked_ = ack.before;
    flight_->buffer.release_before(acked_);
    size_strikes_ = 0;
  }
  if (outcome.newest_acked != Time{} && ack.probed_at == Time{})
    round_trip_.sample(now - outcome.newest_acked);
  if (outcome.acked_packets > 0) {
    congestion_.on_acked(outcome.acked_packets, outcome.acked_bytes, segment(),
                         window_limited_ && congestion_.size(segment()) <= peer_window_);
    futile_probes_ = 0;
    probe_at_ = kNever;
    await_answer(now, backoff(awaits_turn() ? kBackoffOfLiveness : 0));
    if (const auto rival = paths_.rival(outcome.acked_packets, received_, now)) {
      send_probe(now, paths_.current());
      send_probe(now, *rival);
    }
  }
  if (outcome.lost_packets > 0) {
    congestion_.on_lost(outcome.lost_packets, outcome.newest_lost, now);
    suspect_datagram_size(outcome, now);
    // The peer is there, so the repair need not wait out the backoff that its absence earned.
    futile_probes_ = std::min<uint32_t>(futile_probes_, size_strikes_);
  }
  if (unsent() == 0) window_limited_ = false;
  if (flight_->buffer.empty()) {
    device_state_.give_back(std::move(flight_));
    probe_at_ = kNever;
  }
  return advanced || outcome.acked_packets > 0 || outcome.lost_packets > 0;
}

void Stream::suspect_datagram_size(const Flight::Outcome& outcome, Time now) {
  // Once the window is small, the first packet has its turn only rarely, so rounds in which
  // nothing at all arrived count too.
  if (!outcome.lost_first && (outcome.acked_packets > 0 || flight_->has_packets())) return;
  size_strikes_ += size_strikes_ < UINT8_MAX;
  if (size_strikes_ % kStrikesForShrinking != 0) return;
  limit_datagrams(outcome.largest_lost + sizeof(PacketHeader) - 1, now);
}

void Stream::limit_datagrams(size_t size, Time now) {
  const std::vector<size_t>& sizes = device_state_.device.traits().sizes;
  const auto fitting = std::ranges::find_if(sizes, [size](size_t next) { return next <= size; });
  if (fitting == sizes.end() || *fitting >= datagram_size_) return;
  use_datagram_size(*fitting);
  size_strikes_ = 0;
  grow_datagrams_at_ = now + kTimeBeforeGrowing;
}

}  // namespace netshm::net
