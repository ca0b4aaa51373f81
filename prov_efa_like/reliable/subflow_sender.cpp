#include "prov_efa_like/reliable/subflow_sender.hpp"

namespace netshm::net {

// A paced burst is about this long on the link.
constexpr Duration kTimeOfBurst = 250us;

void SubflowSender::establish(size_t peer_window) {
  acked_ = stream_.acked();
  peer_window_ = static_cast<uint32_t>(peer_window);
  peer_is_crowded_ = false;
  resume_at_ = kNever;
}

size_t SubflowSender::window(const PathState& path, Time now) const {
  return std::min(path.congestion_window(), std::max(peer_window_ + path.beyond_peer_buffer(now),
                                                     2 * weight_of(path.size.segment())));
}

bool SubflowSender::gives_up_window(const PathState& path, Time now) {
  // A crowded receiver would answer a first burst by making us wait, so we ask before we send.
  if (stream_.unsent() <= window(path, now) || !flight().empty() ||
      path.round_trip.base() > kLongestPathWithGrants) {
    return false;
  }
  peer_is_crowded_ = false;
  peer_window_ = 0;
  return true;
}

/// How many of the `wanted` bytes leave next: perhaps none.
size_t SubflowSender::next_burst(const PathState& path, size_t wanted, size_t window) {
  const size_t segment = path.size.segment();
  size_t size = wanted;
  if (wanted > segment) {
    // With a whole congestion window in one burst, the link would idle until its ack came.
    const size_t paced =
        std::max(std::min(bytes_in(kTimeOfBurst, path.pacing_rate()), path.congestion_window() / 4),
                 path.pacer.unpaced());
    const size_t burst =
        std::min(std::max<size_t>(paced / segment, 2) * segment, path.size.burst());
    // Two even bursts let the receiver work on the first while the second leaves.
    const bool halves = wanted > burst && wanted < 2 * burst;
    size = std::min(halves ? round_up(wanted / 2, segment) : wanted, burst);
  }
  const size_t room = window - std::min(window, flight().in_flight());
  if (room >= weight_of(size)) return size;
  window_limited_ = true;
  // Dribbling out what each acknowledgement frees would cost a call for every few packets.
  if (!flight().empty() && room < std::max(segment, window / 4)) return 0;
  return std::min(size, std::max<size_t>(room / segment, 1) * segment);
}

size_t SubflowSender::transmit(PathState& path, PacketWriter& writer, PacketHeader head, Turn turn,
                               Time& now) {
  NETSHM_ASSERT(!stream_.flushed());
  stream_.on_transmit(now);
  if (std::exchange(resting_, false)) path.restart(now);
  if (resume_at_ != kNever && now < resume_at_) return 0;
  resume_at_ = kNever;
  head.offset = stream_.first_offset();
  const uint8_t flags = head.flags;
  const uint8_t backlog_flags =
      PacketHeader::kMoreFollows |
      (path.round_trip.base() <= kLongestPathWithGrants ? PacketHeader::kWantsGrant : 0);
  const size_t window = this->window(path, now);
  size_t datagrams = 0;
  Flight& packets = flight();
  do {
    const Range* lost = packets.next_lost(stream_.acked());
    Range bytes = lost ? *lost : stream_.new_bytes();
    if (bytes.size() == 0 || (peer_window_ == 0 && !lost)) break;
    bytes.end = bytes.begin + next_burst(path, bytes.size(), window);
    if (bytes.size() == 0) break;
    if (now < path.pacer.due()) {
      resume_at_ = path.pacer.due();
      break;
    }

    const bool backlog = turn.more_follows || stream_.unsent() > (lost ? 0 : bytes.size());
    const bool half_full = 2 * (packets.in_flight() + bytes.size()) > window;
    window_limited_ |= half_full;
    const bool again = lost != nullptr;
    const uint64_t awaited = stream_.awaited();
    // A late ack delays the repair of a loss too, so a path that loses packets gets none.
    const bool late_ack = !backlog && !again && !half_full && awaited == 0 && path.is_clean(now);
    head.flags = flags | (backlog ? backlog_flags : 0) | (late_ack ? PacketHeader::kAckLater : 0);
    const bool ends_wait = awaited > bytes.begin && awaited <= bytes.end;
    const uint8_t last_flags =
        (again || half_full ? PacketHeader::kAckNow : 0) | (ends_wait ? PacketHeader::kAwaited : 0);
    const size_t count = send_burst(path, writer, head, last_flags, bytes, now);
    if (count == 0) break;
    expects_late_ack_ = late_ack;
    datagrams += count;
    if (again) {
      packets.next_lost(stream_.acked())->begin = bytes.end;  // `lost` may have moved
      device_state_.retransmissions += count;
    } else {
      stream_.on_sent(bytes.end);
    }
  } while (!turn.one_burst);
  return datagrams;
}

/// Returns how many packets left, and cuts `bytes` to those in them.
size_t SubflowSender::send_burst(PathState& path, PacketWriter& writer, const PacketHeader& head,
                                 uint8_t last_flags, Range& bytes, Time& now) {
  const size_t segment = path.size.segment();
  try {
    flight().reserve(bytes.size() <= segment ? 1 : bytes.size() / segment + 1);
  } catch (const std::bad_alloc&) {
    resume_at_ = path.size.on_refused(bytes.size(), now);
    return 0;
  }
  auto [error, number, payloads] =
      writer.send_data(head, last_flags, stream_.bytes(), bytes, segment);
  if (error == EMSGSIZE && path.size.limit(path.size.datagram() - 1, now)) {
    resume_at_ = now;
    return 0;
  }
  if (error == ENOBUFS) {
    resume_at_ = path.size.on_refused(bytes.size(), now);
    return 0;
  }
  if (error == EAGAIN) {
    // The timer stays as a bound, because others may keep a socket from ever counting as writable.
    resume_at_ = path.size.on_full(now);
    device_state_.full = stream_.waits_for_room = true;
    return 0;
  }
  // After any other error they count as lost on the way.
  const Time started = now;
  if (payloads.size() > 1) now = device_state_.device.now();
  const auto sending_us =
      static_cast<uint16_t>(std::min<int64_t>((now - started) / 1us, UINT16_MAX));
  bytes.end = bytes.begin;
  for (const size_t size : payloads) {
    const uint64_t start = std::exchange(bytes.end, bytes.end + size);
    flight().sent(number++, {start, bytes.end}, started, sending_us);
  }
  device_state_.sent_bytes += bytes.size();
  path.pacer.on_sent(bytes.size(), path.pacing_rate(), now);
  path.size.on_sent(now);
  return payloads.size();
}

bool SubflowSender::leave_to_link(PathState& path, Time now) {
  stream_.on_transmit(now);
  const bool has_memory = succeeds([this] { flight().reserve(0); });
  resume_at_ = has_memory ? kNever : path.size.on_full(now);
  return has_memory;
}

bool SubflowSender::on_window(const PacketHeader& head) {
  const uint32_t earlier = std::exchange(peer_window_, head.window * PacketHeader::kWindowUnit);
  peer_is_crowded_ = head.flags & PacketHeader::kCrowded;
  return earlier < peer_window_ && (window_limited_ || earlier == 0);
}

SubflowSender::Progress SubflowSender::on_ack(PathState& path, const Acknowledgement& ack,
                                              PathState::Feedback feedback, Time now) {
  NETSHM_ASSERT(!stream_.flushed() && ack.before >= acked_ && stream_.has_sent(ack.before));
  Flight& packets = flight();
  feedback.in_flight = packets.in_flight();
  feedback.peer_buffer = peer_window_;
  feedback.may_be_late = expects_late_ack_;
  const Flight::Outcome outcome = packets.on_ack(ack, path.loss_threshold(), now);
  path.learn(outcome, feedback, now);
  const bool advanced = ack.before > acked_;
  if (advanced) {
    acked_ = ack.before;
    path.size.on_progress();
  }
  // Once the window is small, the first packet is sent only rarely, so rounds in which nothing at
  // all arrived count too.
  if (outcome.lost_first ||
      (outcome.lost_packets > 0 && outcome.acked_packets == 0 && packets.empty()))
    path.size.on_fruitless_loss(outcome.largest_lost, now);
  if (stream_.unsent() == 0) window_limited_ = false;
  stream_.release_before(acked_);
  if (stream_.flushed()) rest();
  return {outcome.acked_packets, advanced, outcome.lost_packets > 0};
}

void SubflowSender::rest() {
  if (own_flight_) *own_flight_ = {};
  acked_ = stream_.acked();
  resume_at_ = kNever;
  window_limited_ = false;
  resting_ = true;
}

void SubflowSender::take_over(SubflowSender& failed) {
  if (!stream_.flushed()) flight().take_over(failed.flight());
  failed.rest();
}

}  // namespace netshm::net
