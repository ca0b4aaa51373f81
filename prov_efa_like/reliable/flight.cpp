#include "prov_efa_like/reliable/flight.hpp"

#include <algorithm>

namespace netshm::net {
namespace {

constexpr PacketNumber kOvertakenForLoss = 3;
constexpr size_t kMostPresumedLost = 1024;

template <class T>
void for_each_numbered(Fifo<T>& entries, Range numbers, auto visit) {
  size_t i = entries.partition_point([&](const T& entry) { return entry.number < numbers.begin; });
  for (; i < entries.size() && entries[i].number < numbers.end; ++i) visit(entries[i]);
}

}  // namespace

void Flight::reserve(size_t packets) {
  packets += packets_.size();
  packets_.reserve(packets);
  lost_.reserve(lost_.size() + packets + 1);
  presumed_lost_.reserve(std::min(presumed_lost_.size() + packets, kMostPresumedLost));
}

void Flight::acked(Packet& packet, PacketNumber echo, Outcome& outcome) {
  NETSHM_ASSERT(in_flight_ >= weight_of(packet.size));
  in_flight_ -= weight_of(packet.size);
  ++outcome.acked_packets;
  outcome.acked_bytes += packet.size;
  outcome.newest_acked = std::max(outcome.newest_acked, packet.sent);
  if (packet.number == echo) outcome.echoed = packet;
  packet.size = 0;
}

void Flight::add_lost(Range bytes) {
  if (bytes.size() == 0) return;
  const size_t at = lost_.partition_point([&](Range each) { return each.begin < bytes.begin; });
  if (at > 0 && lost_[at - 1].end == bytes.begin) {
    lost_[at - 1].end = bytes.end;
    return;
  }
  lost_.push();
  for (size_t i = lost_.size() - 1; i > at; --i) lost_[i] = lost_[i - 1];
  lost_[at] = bytes;
}

void Flight::lost(const Packet& packet, uint64_t first, Outcome& outcome) {
  in_flight_ -= weight_of(packet.size);
  ++outcome.lost_packets;
  outcome.newest_lost = packet.sent;
  outcome.largest_lost = std::max<size_t>(outcome.largest_lost, packet.size);
  outcome.lost_first |= packet.offset <= first;
  add_lost({packet.offset, packet.end()});
  if (presumed_lost_.size() == kMostPresumedLost) presumed_lost_.pop();
  presumed_lost_.push() = {packet.number, packet.sent};
}

void Flight::note_lateness(Time sent, Time now, Outcome& outcome) const {
  outcome.lateness = std::max({outcome.lateness, now - sent - overtaker_time_, Duration(1)});
}

void Flight::take_ranges(const Acknowledgement& ack, Time now, Outcome& outcome) {
  for (const Range numbers : ack.ranges) {
    for_each_numbered(packets_, numbers, [&](Packet& packet) {
      if (packet.size == 0) return;
      if (packet.number < overtaken_before_) note_lateness(packet.sent, now, outcome);
      acked(packet, ack.echo, outcome);
    });
    for_each_numbered(presumed_lost_, numbers, [&](Presumed& packet) {
      if (packet.sent == kNever) return;
      ++outcome.spurious_losses;
      outcome.oldest_spurious = std::min(outcome.oldest_spurious, packet.sent);
      note_lateness(std::exchange(packet.sent, kNever), now, outcome);
    });
  }
}

void Flight::note_overtaking(const Acknowledgement& ack, Time now, const Outcome& outcome) {
  const auto overtake = [&](PacketNumber before, Time sent) {
    if (before <= overtaken_before_) return;
    overtaken_before_ = before;
    overtaker_time_ = now - sent;
  };
  if (ack.echo > packets_.front().number) {
    // The echoed packet may be one that we no longer remember. Then an earlier one stands for it.
    const size_t count =
        packets_.partition_point([&](const Packet& packet) { return packet.number <= ack.echo; });
    overtake(ack.echo, std::max(packets_[count - 1].sent, outcome.echoed.sent));
  }
  const size_t probed =
      packets_.partition_point([&](const Packet& packet) { return packet.sent < ack.probed_at; });
  if (probed > 0) overtake(packets_[probed - 1].number + 1, ack.probed_at);
}

Flight::Outcome Flight::on_ack(const Acknowledgement& ack, LossThreshold threshold, Time now) {
  Outcome outcome;
  if (!ack.ranges.empty()) take_ranges(ack, now, outcome);
  const auto pop_if_acked = [&] {
    Packet& first = packets_.front();
    if (first.size > 0 && first.end() > ack.before) return false;
    if (first.size > 0) acked(first, ack.echo, outcome);
    packets_.pop();
    return true;
  };
  while (!packets_.empty() && pop_if_acked()) continue;
  if (ack.shows_gaps && !packets_.empty()) note_overtaking(ack, now, outcome);

  loss_deadline_ = kNever;
  while (!packets_.empty() && packets_.front().number < overtaken_before_) {
    const Packet& first = packets_.front();
    const Time lost_at = first.sent + overtaker_time_ + threshold.time;
    const bool outnumbered =
        threshold.counts_packets && first.number + kOvertakenForLoss <= overtaken_before_;
    if (now < lost_at && !outnumbered) {
      loss_deadline_ = lost_at;
      break;
    }
    lost(first, ack.before, outcome);
    packets_.pop();
    while (!packets_.empty() && pop_if_acked()) continue;
  }
  NETSHM_ASSERT(packets_.empty() == (in_flight_ == 0));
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

void Flight::take_over(Flight& other) {
  lost_.reserve(lost_.size() + packets_.size() + other.lost_.size() + other.packets_.size() + 1);
  for (size_t i = 0; i < other.lost_.size(); ++i) add_lost(other.lost_[i]);
  for (size_t i = 0; i < other.packets_.size(); ++i)
    add_lost({other.packets_[i].offset, other.packets_[i].end()});
  other.forget();
}

void Flight::abandon() noexcept {
  for (; !packets_.empty(); packets_.pop())
    add_lost({packets_.front().offset, packets_.front().end()});
  in_flight_ = 0;
  loss_deadline_ = kNever;
}

void Flight::forget() {
  packets_.clear();
  lost_.clear();
  presumed_lost_.clear();
  in_flight_ = 0;
  overtaken_before_ = 0;
  loss_deadline_ = kNever;
}

}  // namespace netshm::net
