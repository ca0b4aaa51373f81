#include "prov_efa_like/reliable/link_sender.hpp"

namespace netshm::net {
namespace {

// Where the link is the limit, TCP would fill its queue. We give it only this much of the link's
// time.
constexpr Duration kQueueOfFullLink = 200us;
constexpr Duration kAllowedQueue = 800us;
constexpr size_t kLeastAllowance = 256 * kKiB;
constexpr size_t kLongestStripe = 256 * kKiB;
constexpr size_t kLongestSealed = 63 * kKiB;  // encrypted bytes travel inside their packet

}  // namespace

/// With several rails an ack speaks for all of them together, so the kernel says what this one
/// holds.
bool LinkSender::has_window(bool striped) const {
  const size_t window = allowance_ + 2 * in_network_;
  if (!striped) return stream_.in_flight() < window;
  return stream_.in_flight() < 4 * std::max(window, kLargestAllowance) && in_flight() < window;
}

void LinkSender::adapt_to(const TcpSocket::Condition& condition) {
  in_network_ = std::min(bytes_in(condition.shortest_round_trip, condition.rate), kStreamWindow);
  const bool is_full = condition.round_trip - condition.shortest_round_trip > kQueueOfFullLink;
  const size_t wanted =
      is_full ? bytes_in(kAllowedQueue, condition.rate) : allowance_ + allowance_ / 4;
  allowance_ = std::clamp(wanted, kLeastAllowance, kLargestAllowance);
}

/// Leaves `before` parts free. Cuts `bytes` to what fits the other parts.
std::span<iovec> LinkSender::parts_of(Range& bytes, size_t before) const {
  SendBuffer::Reader reader(stream_.bytes(), bytes.begin);
  size_t count = before;
  uint64_t position = bytes.begin;
  while (position < bytes.end && count < rail_.parts.size())
    position += (rail_.parts[count++] = reader.next(bytes.end - position)).iov_len;
  bytes.end = position;
  return {rail_.parts.data(), count};
}

void LinkSender::finish_run() noexcept {
  while (link->has_room() && link->owed() > 0) {
    Range rest{run_end_ - link->owed(), run_end_};
    // The peer has had these bytes in another way, so we no longer have them to fill the run with.
    if (rest.begin < stream_.acked()) return link->close();
    link->continue_run(parts_of(rest, 0));
  }
}

/// Returns how many of the bytes it has taken.
size_t LinkSender::send(PacketWriter& writer, PacketHeader head, Range bytes, uint8_t last_flags) {
  const uint64_t wanted = bytes.end;
  const bool seals = writer.cipher() != nullptr;
  if (seals) bytes.end = std::min(bytes.end, bytes.begin + kLongestSealed);
  const std::span<iovec> parts = parts_of(bytes, seals ? 2 : 1);
  const uint64_t awaited = stream_.awaited();
  head.type = PacketType::bulk;
  head.offset = stream_.first_offset() + bytes.begin;
  head.flags |= bytes.end == wanted ? last_flags : PacketHeader::kMoreFollows;
  if (awaited > bytes.begin && awaited <= bytes.end) head.flags |= PacketHeader::kAwaited;

  struct {
    PacketHeader head;
    uint64_t run;
  } packet{head, seals ? 0 : bytes.size()};
  if (seals) {
    parts[1] = {&packet.run, sizeof packet.run};
    writer.send_on(*link, head, parts);
  } else {
    writer.number(packet.head, sizeof packet.run);
    parts[0] = {&packet, sizeof packet};
    link->begin_run(parts);
    run_end_ = bytes.end;
  }
  sent_ =
      busy() ? Range{std::min(sent_.begin, bytes.begin), std::max(sent_.end, bytes.end)} : bytes;
  return bytes.size();
}

size_t LinkSender::transmit(PacketWriter& writer, PacketHeader head, Flight& flight,
                            SubflowSender::Turn turn) noexcept {
  const uint8_t flags = head.flags;
  size_t total = 0;
  while (link->has_room() && (total == 0 || !turn.one_burst)) {
    Range* lost = flight.next_lost(stream_.acked());
    Range bytes = lost ? *lost : stream_.new_bytes();
    if (bytes.size() == 0 || (!lost && !has_window(turn.one_burst))) break;
    bytes.end = std::min(bytes.end, bytes.begin + (turn.one_burst ? kLongestStripe : allowance_));
    static_assert(kLargestAllowance <= kLongestRun);
    const bool backlog = turn.more_follows || stream_.unsent() > (lost ? 0 : bytes.size());
    head.flags = flags | (lost ? PacketHeader::kAckNow : 0);
    const size_t size =
        send(writer, head, bytes, backlog ? PacketHeader::kMoreFollows : PacketHeader::kAckLater);
    lost ? void(lost->begin += size) : stream_.on_sent(bytes.begin + size);
    total += size;
  }
  rail_.sent_bytes += total;
  rail_.links->sent_bytes += total;
  return total;
}

Range LinkSender::take_undelivered() {
  const Range undelivered =
      busy() ? Range{std::max(sent_.begin, stream_.acked()), sent_.end} : Range{};
  sent_ = {};
  return undelivered;
}

}  // namespace netshm::net
