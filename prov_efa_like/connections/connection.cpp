#include "prov_efa_like/connections/connection.hpp"
#include "core/monitor/monitor.hpp"

namespace netshm::net {

using SubflowState = Multipath::State;

constexpr Duration kBurstGap = 20us;
constexpr size_t kBatchForLink = 512 * kKiB;
constexpr size_t kShortestWrittenThrough = 24 * kKiB;
constexpr Duration kSilenceBeforeTunnel = 300ms;  // a failover among rails comes first
constexpr Ending kProcessEnded{Fate::lost, FI_ECONNRESET, "its process ended"};
constexpr Ending kTimedOut{Fate::lost, FI_ETIMEDOUT, "it has been silent for FI_NET_PEER_TIMEOUT"};

// Credit must cover what is in the network several times over: a payload may be charged twice its
// size, credit is renewed when half is spent, and the congestion window needs room to grow.
constexpr size_t kCreditOnShortPath = 512 * kKiB;
constexpr size_t kCreditWithLink = 4 * kMiB;  // a renewal may cost a datagram of its own
constexpr size_t kCreditPerByteInNetwork = 6;

bool BurstDetector::on_flush(Flush when, uint64_t poll, Time now) {
  const bool follows = std::exchange(poll_, poll) == poll && now - flushed_at_ < kBurstGap;
  flushed_at_ = now;
  if (when == Flush::now) return false;
  // FI_MORE says where a burst begins and ends, so there is no need to guess.
  const bool more_follows = when == Flush::more_follows;
  return std::exchange(told_of_more_, more_follows) ? more_follows : more_follows || follows;
}

Connection::Connection(Transport& owner, Schedule& schedule, NatTraversal& traversal,
                       DeviceState& first_rail, const ContextAddress& peer_name)
    : SidebandChannel(owner),
      name(peer_name),
      reachability(traversal, stream, peer_name.address),
      stream(first_rail, reachability.route()),
      schedule_(schedule),
      device_(first_rail.device),
      peer_{peer_name.address.token()} {
  if (const RemoteReader* reader = device_.remote_reader()) eager_limit = reader->eager_limit();
}

// Sending.

/// Each call to TCP ends in a short segment, which costs as much as a full one. So a stream of long
/// messages is handed over in batches, once the peer has enough to work on.
bool Connection::batches_for_link() const {
  return stream.lead().has_fast_link() && stream.in_flight() >= kBatchForLink / 2;
}

/// On a link that is full, a head start hides no wait, and would only hold up later messages.
void Connection::offer_head_start() {
  const Subflow& lead = stream.lead();
  takes_head_starts =
      lead.has_fast_link() &&
      (!lead.fills_link() || stream.in_flight() + stream.unsent() < kLongestPayload);
}

size_t Connection::write(Bytes head, Bytes body, WriteOptions options) noexcept {
  options.zero_copy &= body.size() > kLongestCopiedPayload;
  if (!is_established()) return 0;
  using Keeping = SendBuffer::Keeping;
  const Keeping keeping = options.zero_copy ? Keeping::by_reference : Keeping::copied;
  const size_t size = head.size() + body.size();
  if (size < SendCosts::kShortestOverTcp) [[likely]]
    return stream.write(head, body, keeping, options.awaited, false);
  takes_head_starts &= !stream.lead().fills_link();
  const bool batches = batches_for_link();
  const bool for_link = batches || stream.lead().prefers_link(size);
  if (options.zero_copy || batches || !for_link || size < kShortestWrittenThrough)
    return stream.write(head, body, keeping, options.awaited, for_link);
  // The copy is needed only if the link fails, so we make it while the peer is already reading.
  if (stream.write(head, body, Keeping::copied_later, options.awaited, true) == 0) return 0;
  transmit(device_.now());
  stream.finish_copy();
  return size;
}

bool Connection::write_short(uint64_t first, uint64_t second, uint64_t third, const void* payload,
                             bool awaited) noexcept {
  const std::array head{first, second, third};
  return write(bytes_of(head), bytes_at(payload, first >> 32), {.awaited = awaited}) > 0;
}

void Connection::flush(Flush when) noexcept {
  const Time now = device_.now();
  if (bursts_.on_flush(when, schedule_.polls(), now) &&
      stream.unsent() < (batches_for_link() ? kBatchForLink : stream.burst_size() / 2)) {
    // The bytes leave with the application's next poll, or else with the progress thread's.
    if (is_established()) schedule_.add_sender(*this);
    return schedule_.host().request_poll(true);
  }
  transmit(now);
  if (when != Flush::now) bursts_.on_transmitted(device_.now());
}

void Connection::transmit(Time now) noexcept {
  if (is_over()) return;
  if (stream.unsent() >= SendCosts::kShortestOverTcp) lane_of(stream.first());
  stream.transmit(now, backlog);
  for (const auto& lane : lanes_) lane->after_transmit(now);
  if (stream.waits_for_room()) schedule_.add_blocked(*this);
  data_frame = stream.backlog_limit() / 2;
  offer_head_start();
  watch();
}

void Connection::ask_for_acknowledgement() noexcept {
  if (!is_established() || stream.flushed()) return;
  stream.await_all();
  const Time now = device_.now();
  if (stream.unsent() > 0) return transmit(now);
  stream.lead().probe_once(false, now);
}

void Connection::send_sideband(Bytes message) noexcept {
  if (is_established()) stream.lead().send_control(PacketType::sideband, message);
}

// Receiving.

void Connection::on_packet(const DeviceState& rail, Bytes packet, Bytes& behind,
                           const Arrival& arrival, const Reception& reception) {
  const auto header = load<PacketHeader>(packet.data());
  if (header.type < PacketType::data || header.type > PacketType::bulk) return;
  const bool goodbye = header.type == PacketType::close || header.type == PacketType::closed;
  if (!is_established() && !(goodbye && phase_ == Phase::closing)) return;

  Subflow* const subflow = stream.subflow(subflow_of(header.number));
  if (!subflow || &subflow->rail != &rail) return;

  Bytes payload = packet.subspan(sizeof header);
  if (PacketCipher* cipher = subflow->cipher()) [[unlikely]] {
    const std::optional<Bytes> plain = cipher->open(packet);
    if (!plain) return;
    payload = *plain;
  }
  if (!stream.admit(header, reception.now)) return;
  if (arrival.link) [[unlikely]] {
    if (is_reachability(header.type)) return;
  } else if (header.type == PacketType::bulk) {
    return;
  } else if (subflow == &stream.first() && reachability.concerns(header, arrival.source))
      [[unlikely]] {
    // On a new route, the reply to a probe shows what was lost on the old one.
    if (is_established() && reachability.on_packet(header, arrival, reception.now))
      probe_now(reception.now);
    if (is_reachability(header.type)) return;
  }

  if (!is_about_tcp(header.type) && stream.on_header(header, payload, reception)) {
    if (!lanes_.empty()) offer_head_start();
    schedule_.host().acknowledged(*this, stream.acked());
    if (!stream.flushed()) schedule_.add_sender(*this);
  }
  if (header.type == PacketType::data) [[likely]] {
    subflow->on_data(header, payload, *this, reception);
    if (!behind.empty() && !cipher_)
      behind = behind.subspan(subflow->on_train(header, behind, *this, reception));
    schedule_.add_receiver(*this);
  } else if (header.type >= PacketType::tcp_join || header.type == PacketType::probe_reply) {
    on_tcp_packet(*subflow, header, payload, arrival.link, reception.now);
  } else if (header.type == PacketType::sideband) {
    if (RemoteReader* reader = device_.remote_reader()) reader->on_sideband(*this, payload);
  } else if (goodbye) {
    if (header.type == PacketType::close) subflow->send_control(PacketType::closed);
    return end({Fate::departed, FI_ECONNRESET, "it closed its endpoint"});
  }
  schedule_.set_timer(*this, deadline());
}

size_t Connection::consume(Bytes bytes) {
  if (!is_established()) return 0;  // it has ended in the middle of a run
  credit_window = (open_link() ? kCreditWithLink : kCreditOnShortPath) +
                  kCreditPerByteInNetwork * stream.incoming_in_network();
  return schedule_.host().received(*this, bytes);
}

// TCP.

Lane* Connection::lane_of(const Subflow& subflow) noexcept {
  if (lanes_.empty() && peer_.has_tcp && is_established()) {
    const bool made = succeeds([this] {
      stream.for_each_subflow([this](Subflow& each, SubflowState) {
        lanes_.push_back(std::make_unique<Lane>(*this, each, stream.bytes(), !peer_.unproven));
      });
    });
    if (!made) lanes_.clear();
  }
  return lanes_.empty() ? nullptr : lanes_[subflow.index()].get();
}

void Connection::on_tcp_packet(Subflow& subflow, const PacketHeader& header, Bytes payload,
                               TcpLink* link, Time now) {
  if (header.type == PacketType::probe_reply) {
    if (!lanes_.empty()) lane_of(subflow)->on_probe_reply(Time(Duration(header.offset)), now);
  } else if (Lane* lane = lane_of(subflow)) {
    header.type == PacketType::bulk ? lane->on_bulk(header, payload, *link, now)
                                    : lane->on_packet(header, link, now);
  }
}

void Connection::tunnel_over(TcpLink& link, Time now) {
  if (Lane* lane = lane_of(stream.first())) lane->tunnel_over(link, now);
}

/// The peer's own packets may reach us while ours are lost, so only its answers count.
void Connection::ask_for_tunnel_if_unanswered(Time now) {
  const Subflow& lead = stream.lead();
  const Duration longest =
      std::max(kSilenceBeforeTunnel, 4 * lead.path().round_trip.probe_timeout());
  if (lead.liveness().probe_due() == kNever ||
      std::min(lead.liveness().waited(now), now - lead.answered_at()) < longest) {
    return;
  }
  if (Lane* lane = lane_of(lead)) lane->ask_for_tunnel(now);
}

MutableBytes Connection::landing_place() {
  return is_established() ? schedule_.host().landing_place(*this) : MutableBytes();
}

void Connection::landed(size_t size) { schedule_.host().landed(*this, size); }

void Connection::on_bulk_received() {
  schedule_.add_receiver(*this);
  schedule_.set_timer(*this, deadline());
}

void Connection::on_lane_ready() {
  if (is_established() && !stream.flushed()) schedule_.add_sender(*this);
}

/// What drops datagrams on one rail probably does so on the others.
void Connection::on_tunnel_opened(const Subflow& flow, Time now) {
  on_lane_ready();
  if (&flow != &stream.lead()) return;
  stream.for_each_subflow([&](Subflow& each, SubflowState state) {
    if (state != SubflowState::unproven && !each.tunnels()) each.probe_once(false, now);
    lane_of(each)->ask_for_tunnel(now);
  });
  probe_now(now);
}

/// A peer cannot call us through our NAT or firewall, and may be about to reply.
void Connection::on_busy_tunnel_ended(Time now) {
  if (is_established() && reachability.may_be_shielded()) probe_now(now);
}

/// Outside a tunnel a refusal raises no doubt by itself, as a firewall may reject only TCP.
void Connection::on_tcp_refused(bool tunnels, Time now) {
  idle_check_.on_tcp_refused();
  if (!tunnels && !reachability.is_in_doubt()) return;
  if (!is_established()) return end(kProcessEnded);
  doubt(false, now);
}

// Whether the peer is still there.

void Connection::probe() noexcept {
  if (!is_established()) return;
  stream.keep_alive(device_.now());
  if (stream.deadline() != kNever) watch();
}

void Connection::check_idle(bool is_client) noexcept {
  using Step = IdleCheck::Step;
  if (!is_established()) return;
  const Time now = device_.now();
  Subflow& lead = stream.lead();
  // A NAT refuses our calls whether its client lives or not.
  is_client &= !reachability.peer_is_behind_nat();
  const Step step = idle_check_.next(is_client, stream.heard_at(), lead.rail.peer_timeout, now);
  if (step == Step::refused) end(kProcessEnded);
  if (step == Step::timed_out) end(kTimedOut);
  if (step != Step::probe && step != Step::probe_and_dial) return;
  stream.for_each_subflow([&](Subflow& each, SubflowState state) {
    if (state == SubflowState::unproven) return;
    for (const bool searching : {false, true}) each.probe_once(searching, now);
  });
  if (step == Step::probe_and_dial) {
    ask_if_alive();
    if (Lane* lane = lane_of(lead)) lane->ask_for_tunnel(now);
  }
  watch();
}

void Connection::probe_now(Time now) {
  stream.lead().probe(now);
  watch();
}

void Connection::ask_if_alive() const {
  device_.ask_if_alive(locator(), bytes_of(PacketHeader{.connection = outgoing_id}));
}

void Connection::note_silence(Duration length) const {
  if (length < monitor::kSuspiciousSilence || !monitor::is_open()) return;
  succeeds([&] {
    monitor::tell("silent", monitor::Often::sparingly, "peer={} seconds={}",
                  schedule_.host().format().to_text(name.address), length / 1s);
  });
}

Verdict Connection::defend_name(Time now) {
  if (contest_.on_claim(now)) probe_now(now);
  return contest_.decide(peer_, stream.heard_at(), now);
}

void Connection::on_icmp_error(const DeviceState& rail, const IcmpError& icmp, Time now) {
  bool in_use = false;
  stream.for_each_subflow([&](Subflow& each, SubflowState state) {
    if (&each.rail != &rail) return;
    if (icmp.error == EMSGSIZE) each.limit_datagrams(icmp.largest, now);
    in_use |= state == SubflowState::up && !each.tunnels();
  });
  const bool refused = icmp.error == ECONNREFUSED;
  if (call() && icmp.error != EMSGSIZE) {
    // A detour may have led to a port that is not the peer's.
    if (!call_->uses_datagrams() || &rail.device != &device_) return;
    const auto failure =
        refused ? call_->on_unreachable(FI_ECONNREFUSED, "nothing listens at its port", now)
                : call_->on_unreachable(FI_EHOSTUNREACH, "it is unreachable", now);
    if (failure) end(*failure);
  } else if (refused && in_use) {
    on_port_unreachable(false, now);
  }
}

void Connection::on_port_unreachable(bool is_taken, Time now) {
  // It may come from a firewall that rejects only UDP, and then TCP will tell.
  Lane* lane = lane_of(stream.lead());
  if (!is_established() || (is_taken && !lane && reachability.believes_successor()))
    return end(kProcessEnded);
  if (doubt(is_taken, now) && lane) lane->ask_for_tunnel(now);
}

/// Returns whether the doubt is new. Its probe repeats until the peer answers, and at each repeat
/// on_timer() checks whether the time is up.
bool Connection::doubt(bool port_is_taken, Time now) {
  const bool is_new = reachability.begin_doubt(port_is_taken, now);
  if (is_new) stream.lead().probe(now);
  stream.lead().hurry_probes(now);
  watch();
  return is_new;
}

void Connection::check_devices() {
  int failure = 0;
  bool any_works = false;
  stream.for_each_subflow([&](const Subflow& each, SubflowState state) {
    const int error = each.rail.device.failure();
    any_works |= state != SubflowState::unproven && error == 0;
    if (error != 0) failure = error;
  });
  if (!any_works) end({Fate::lost, failure, "our own port has failed"});
}

bool Connection::on_timer(Time now) {
  if (phase_ == Phase::closing) {
    send_close(now);
    return false;
  }
  const Stream::Health health = stream.on_timer(now, *this);
  if (stream.waits_for_room()) schedule_.add_blocked(*this);
  if (const TcpLink* link = open_link(); link && link->has_connected())
    reachability.on_tcp_connected(now);
  if (peer_.has_tcp) ask_for_tunnel_if_unanswered(now);
  if (health == Stream::Health::unanswered) {
    // Another rail may have been heard from since.
    note_silence(std::min(stream.lead().liveness().silence(), now - stream.heard_at()));
  } else if (health == Stream::Health::dead) {
    end(kTimedOut);
  } else if (health == Stream::Health::stuck) {
    end({Fate::lost, FI_ETIMEDOUT,
         "it answers probes, but no data has reached it for FI_NET_PEER_TIMEOUT"});
  }
  if (reachability.doubt_has_expired(now)) {
    // The doubt has used up its host's ICMP errors, so the next call must rely on TCP's refusal.
    if (LinkTable* links = stream.first().rail.links)
      links->believe_refusals_of(reachability.route().remote);
    end(kProcessEnded);
  }
  return health == Stream::Health::unanswered;
}

// The phases.

void Connection::establish(const PeerIdentity& peer, std::unique_ptr<PacketCipher> cipher,
                           Subflow::Terms terms, Time now) {
  phase_ = Phase::established;
  call_.reset();
  peer_ = peer;
  cipher_ = std::move(cipher);
  terms.cipher = cipher_.get();
  stream.establish(outgoing_id, terms, now);
}

void Connection::start_over() {
  if (RemoteReader* reader = device_.remote_reader()) reader->forget(*this);
  lanes_.clear();
  phase_ = Phase::opening;
  nonce_ = random_word();
  peer_ = {.token = peer_.token, .nonce = peer_.nonce};
  contest_ = {};
  reachability.start_over(name.address);
}

void Connection::close(Time now) {
  if (phase_ == Phase::opening) end({Fate::replaced, FI_ESHUTDOWN, "we closed"});
  if (!is_established()) return;
  phase_ = Phase::closing;
  reachability.stop_keepalives();
  send_close(now);
  watch();
}

/// A close carries our last acknowledgement, so it is repeated until it is answered. Every other
/// one takes path 0, which alone hears ICMP errors.
void Connection::send_close(Time now) {
  const auto path = closes_sent_ % 2 ? std::optional(0U) : std::nullopt;
  stream.for_each_subflow([&](Subflow& each, SubflowState state) {
    if (state != SubflowState::unproven) each.send_control(PacketType::close, {}, 0, path);
  });
  close_due_ = now + stream.lead().liveness().backoff(closes_sent_++ / 2);
}

void Connection::end(const Ending& ending) noexcept {
  if (std::exchange(phase_, Phase::over) == Phase::over) return;
  ending_ = ending;
  close_due_ = kNever;
  reachability.stop_keepalives();
  schedule_.add_ended(*this);
  schedule_.host().request_poll(false);
}

void Connection::end_superseded(uint64_t incarnation) noexcept {
  end(incarnation == peer_.incarnation
          ? Ending{Fate::replaced, FI_ECONNABORTED, "it has given us up"}
          : Ending{Fate::replaced, FI_ECONNRESET, "it has restarted"});
}

}  // namespace netshm::net
