#include "prov_efa_like/connections/lane.hpp"

namespace netshm::net {
namespace {

constexpr Duration kFirstPauseBetweenDials = 1ms;
constexpr uint8_t kMostDoublingsOfPause = 8;
constexpr Duration kPauseBetweenTests = 1s;
// A peer that answers probes reads its links too, so this much without progress is the path's
// fault.
constexpr Duration kLongestStall = 5ms;
// The same if its kernel has taken all. The stream may then be waiting for another rail.
constexpr Duration kLongestStallElsewhere = 500ms;

}  // namespace

Lane::Lane(Host& host, Subflow& flow, StreamBytes& stream, bool may_dial)
    : host_(host),
      flow_(flow),
      stream_(stream),
      table_(*flow.rail.links),
      sender_(flow.rail, stream.outgoing),
      may_dial_(may_dial) {
  flow_.use_tcp(&sender_);
}

Lane::~Lane() {
  if (sender_.link) table_.release(*sender_.link, flow_.rail.device.now());
  flow_.set_tunnel(nullptr);
  flow_.use_tcp(nullptr);
}

// Getting a link, and losing it.

/// Returns false if it is another's.
bool Lane::attach(TcpLink& link) {
  if (link.user) return link.user == this;
  if (sender_.link) {
    sender_.link->close();
    detach();
  }
  link.user = this;
  sender_.link = &link;
  policy_.start({});
  return true;
}

void Lane::detach() {
  flow_.on_link_lost();
  std::exchange(sender_.link, nullptr)->user = nullptr;
  sender_.takes_bulk = is_answered_ = false;
  host_.on_lane_ready();
}

void Lane::on_ended(int error, Time now) noexcept {
  if (wants_bulk_ && !is_answered_) policy_.on_failure(now);
  wants_bulk_ = false;
  detach();
  if (error == ECONNREFUSED) host_.on_tcp_refused(flow_.tunnels(), now);
  const uint64_t traffic = stream_.outgoing.acked() + stream_.incoming.received();
  if (std::exchange(traffic_at_end_, traffic) != traffic && flow_.tunnels())
    host_.on_busy_tunnel_ended(now);
}

void Lane::on_room() noexcept {
  drop_needless_run();
  host_.on_lane_ready();
}

/// The peer has acknowledged all that we were repeating, so nothing will finish the run that all
/// other packets wait behind.
void Lane::drop_needless_run() {
  if (sender_.owed() > 0 && stream_.outgoing.flushed()) sender_.link->close();
}

/// In a datagram, if `link` is null.
void Lane::send(PacketType type, uint64_t offset, TcpLink* link) {
  const PacketHeader head{.type = type, .connection = stream_.id, .offset = offset};
  link ? flow_.send_bare(head, *link) : flow_.send_bare(head, flow_.route());
}

/// Sends a join, on a new link if there is none.
void Lane::join(uint64_t flags, Time now) {
  if (!sender_.link && may_dial_ && now >= dial_at_) {
    dial_at_ = now + kFirstPauseBetweenDials * (1 << vain_dials_);
    vain_dials_ += vain_dials_ < kMostDoublingsOfPause;
    if (TcpLink* link = table_.find_or_dial(flow_.route(), now)) attach(*link);
  }
  if (sender_.link) send(PacketType::tcp_join, flags, sender_.link);
}

void Lane::on_join(uint64_t flags, TcpLink& link, Time now) {
  const bool needed = flow_.tunnels() || flags & (JoinFlags::kNeeded | JoinFlags::kTunnel);
  if (link.user && link.user != this) return;
  if (!table_.admit(link, needed, now)) return link.close();
  attach(link);
  is_answered_ = true;
  vain_dials_ = 0;
  sender_.takes_bulk = wants_bulk_ || flow_.tunnels();
  host_.on_lane_ready();
  if (!(flags & JoinFlags::kAnswer))
    send(PacketType::tcp_join, JoinFlags::kAnswer | (flags & JoinFlags::kNeeded), &link);
  // A peer that was only stopped answers our datagrams too, and those come first.
  const Time asked_at = std::exchange(asked_at_, kNever);
  const bool lacks_datagrams =
      asked_at != kNever && (flow_.answered_at() < asked_at || table_.is_forced);
  if (lacks_datagrams && !flow_.tunnels())
    send(PacketType::tcp_join, JoinFlags::kAnswer | JoinFlags::kTunnel, &link);
  if (lacks_datagrams || flow_.tunnels() || flags & JoinFlags::kTunnel) open_tunnel(now);
}

void Lane::on_packet(const PacketHeader& head, TcpLink* link, Time now) {
  if (link) {
    if (head.type == PacketType::tcp_join) on_join(head.offset, *link, now);
  } else if (head.type == PacketType::tcp_invite) {
    if (!is_answered_ && table_.has_spare_room()) join(0, now);
  } else if (head.type == PacketType::udp_test && !table_.is_forced) {
    if (head.offset == 0) return send(PacketType::udp_test, 1, nullptr);
    if (!flow_.tunnels()) return;
    flow_.set_tunnel(nullptr);
    sender_.takes_bulk = wants_bulk_ = table_.lacks_datagrams = false;
    if (sender_.link) table_.let_expire(*sender_.link, now);
    host_.on_lane_ready();
  }
}

// The tunnel.

void Lane::ask_for_tunnel(Time now) {
  if (flow_.tunnels()) return;
  if (asked_at_ != kNever && sender_.link && flow_.answered_at() < asked_at_) return;
  asked_at_ = now;
  join(JoinFlags::kNeeded, now);
}

void Lane::tunnel_over(TcpLink& link, Time now) {
  if (!table_.admit(link, true, now) || !attach(link)) return;
  send(PacketType::tcp_join, JoinFlags::kTunnel, &link);
  open_tunnel(now);
}

void Lane::open_tunnel(Time now) {
  if (sender_.link) table_.keep(*sender_.link);
  if (flow_.tunnels()) return;
  flow_.set_tunnel(this);
  sender_.takes_bulk = is_answered_;
  table_.lacks_datagrams = true;
  test_at_ = kAtOnce;
  test_datagrams(now);
  host_.on_tunnel_opened(flow_, now);
}

void Lane::test_datagrams(Time now) {
  if (now < test_at_ || table_.is_forced) return;
  test_at_ = now + kPauseBetweenTests;
  send(PacketType::udp_test, 0, nullptr);
}

TcpLink* Lane::link() noexcept {
  if (sender_.link) [[likely]]
    return sender_.link;
  const Time now = flow_.rail.device.now();
  test_datagrams(now);
  join(JoinFlags::kTunnel, now);
  return sender_.link;
}

// Bulk.

void Lane::after_transmit(Time now) {
  drop_needless_run();
  if (flow_.tunnels()) test_datagrams(now);
  if (sender_.busy() && sender_.link->is_open() && policy_.review_is_due(now)) {
    const TcpSocket::Condition condition = sender_.link->socket().condition();
    sender_.adapt_to(condition);
    if (wants_bulk_ && !flow_.tunnels() && !policy_.suits(condition)) {
      sender_.takes_bulk = wants_bulk_ = false;
      policy_.on_failure(now);
    }
  }
  const size_t bulk = std::exchange(sender_.bulk_in_datagrams, 0);
  if (bulk == 0 || sender_.takes_bulk || !policy_.on_datagrams(bulk, flow_.path(), now)) return;
  wants_bulk_ = true;
  sender_.takes_bulk = is_answered_;
  if (is_answered_ && sender_.link->is_open()) policy_.start(sender_.link->socket().condition());
  if (sender_.link || !table_.has_spare_room()) return;
  // A firewall may let only one of us call.
  join(0, now);
  send(PacketType::tcp_invite, 0, nullptr);
  policy_.on_request(now);
}

void Lane::on_probe_reply(Time sent, Time now) {
  if (flow_.tunnels() || !sender_.busy() || !sender_.link->is_open()) return;
  const uint64_t acked = stream_.outgoing.acked();
  if (std::exchange(stalled_at_, acked) != acked || sent < stalled_since_) {
    stalled_since_ = now;
    return;
  }
  const Duration longest = sender_.in_flight() > 0 ? kLongestStall : kLongestStallElsewhere;
  if (sent - stalled_since_ < longest + 4 * flow_.path().round_trip.base()) return;
  sender_.link->close();
  if (wants_bulk_) policy_.on_failure(now);
}

// Receiving.

void Lane::on_bulk(const PacketHeader& head, Bytes payload, TcpLink& link, Time now) {
  const uint64_t run = payload.size() < sizeof run ? UINT64_MAX : load<uint64_t>(payload.data());
  // A run is not sealed, so an encrypted connection has none.
  if (&link != sender_.link || run > (flow_.cipher() ? 0 : kLongestRun)) return link.close(EPROTO);
  payload = payload.subspan(sizeof run);
  incoming_ = head;
  run_.begin = head.offset - first_offset(head.connection);
  run_.end = run_.begin + payload.size() + run;
  if (head.flags & PacketHeader::kAwaited) stream_.awaited = run_.end;
  link.expect_run(run);
  if (!payload.empty()) on_bytes(payload, now);
}

MutableBytes Lane::landing_place() noexcept {
  return run_.begin == stream_.incoming.received() ? host_.landing_place() : MutableBytes();
}

void Lane::on_landed(size_t size, Time now) noexcept {
  host_.landed(size);
  stream_.incoming.on_landed(size, host_, now);
  on_received(size, now);
}

void Lane::on_bytes(Bytes bytes, Time now) noexcept {
  // TCP sends nothing twice, so if there is no memory for the bytes, only a reset brings them
  // again.
  if (!stream_.incoming.accept(run_.begin, bytes, host_, stream_.pool, now))
    sender_.link->close(ENOMEM);
  on_received(bytes.size(), now);
}

void Lane::on_received(size_t size, Time now) {
  run_.begin += size;
  flow_.on_bulk(incoming_, size, run_.size() == 0, now);
  if (flow_.tunnels()) test_datagrams(now);
  host_.on_bulk_received();
}

}  // namespace netshm::net
