#include "prov_efa_like/reliable/flight.hpp"

#include <algorithm>

namespace netshm::net {

constexpr uint16_t kOvertakenForLoss = 3;

bool Acknowledgement::covers(Range bytes) const {
  if (bytes.end <= before) return true;
  const auto range = std::ranges::lower_bound(ranges, bytes.end, {}, &Range::end);
  return range != ranges.end() && range->begin <= std::max(bytes.begin, before);
}

void Flight::reserve(size_t packets) {
  packets_.reserve(packets_.size() + packets);
  lost_.reserve(lost_.size() + packets_.size() + packets);
}

void Flight::acked(const Packet& packet, Outcome& outcome) {
  in_flight_ -= weight(packet.size);
  ++outcome.acked_packets;
  outcome.acked_bytes += packet.size;
  if (!packet.again) outcome.newest_acked = std::max(outcome.newest_acked, packet.sent);
}

void Flight::lost(const Packet& packet, uint64_t first, Outcome& outcome) {
  in_flight_ -= weight(packet.size);
  ++outcome.lost_packets;
  outcome.newest_lost = packet.sent;
  outcome.largest_lost = std::max<size_t>(outcome.largest_lost, packet.size);
  outcome.lost_first |= packet.offset <= first;
  if (!lost_.empty() && lost_.back().end == packet.offset) {
    lost_.back().end += packet.size;
  } else {
    lost_.push() = packet.bytes();
  }
}

Flight::Outcome Flight::on_ack(const Acknowledgement& ack, Time now, Duration loss_delay) {
  Outcome outcome;
  for (; !packets_.empty() && packets_.front().bytes().end <= ack.before; packets_.pop()) {
    acked(packets_.front(), outcome);
  }
  if (!disordered_ && ack.ranges.empty() && ack.probed_at == Time{}) return outcome;

  // From the newest back, so that each knows how many have overtaken it.
  size_t later = 0;
  for (size_t i = packets_.size(); i-- > 0;) {
    Packet& packet = packets_[i];
    if (ack.covers(packet.bytes())) {
      acked(packet, outcome);
      packet.size = 0;
      ++later;
    } else if (packet.offset < ack.horizon) {
      packet.overtaken =
          static_cast<uint16_t>(std::min<size_t>(packet.overtaken + later, kOvertakenForLoss));
      if (packet.sent < ack.probed_at) packet.overtaken = kOvertakenForLoss;
    }
  }

  size_t kept = 0;
  disordered_ = false;
  loss_deadline_ = kNever;
  for (size_t i = 0; i < packets_.size(); ++i) {
    const Packet packet = packets_[i];
    if (packet.size == 0) continue;
    const Time lost_at = packet.overtaken > 0 ? packet.sent + loss_delay : kNever;
    if (packet.overtaken == kOvertakenForLoss || now >= lost_at) {
      lost(packet, ack.before, outcome);
      continue;
    }
    packets_[kept++] = packet;
    disordered_ |= packet.again || packet.overtaken > 0;
    loss_deadline_ = std::min(loss_deadline_, lost_at);
  }
  packets_.truncate(kept);
  return outcome;
}

Range* Flight::next_lost(uint64_t acked) {
  for (; !lost_.empty(); lost_.pop()) {
    Range& first = lost_.front();
    first.begin = std::max(first.begin, acked);
    if (first.begin < first.end) return &first;
  }
  return nullptr;
}

void Flight::forget() {
  packets_.clear();
  lost_.clear();
  in_flight_ = 0;
  disordered_ = false;
  loss_deadline_ = kNever;
}

}  // namespace netshm::net
