#include "prov_efa_like/connections/transport.hpp"

namespace netshm::net {

using Phase = Connection::Phase;
using State = Multipath::State;

constexpr int kMostIcmpErrorsPerPoll = 64;

namespace {

/// Zero while any subflow that could carry the stream has a device that works.
int failure_of_devices(Stream& stream) {
  int failure = 0;
  bool any_works = false;
  stream.for_each_subflow([&](const Subflow& each, State state) {
    const int error = each.rail.device.failure();
    any_works |= state != State::unproven && error == 0;
    if (error != 0) failure = error;
  });
  return any_works ? 0 : failure;
}

}  // namespace

NicTransport::NicTransport(std::vector<Rail> rails, const EndpointConfig& config, uint8_t context,
                           std::vector<Address> contexts, const Settings& settings)
    : Transport({.acknowledges_delivery = true}),
      rails_(std::move(rails), settings.peer_timeout),
      device_(rails_[0].device.get()),
      reader_(device_->remote_reader()),
      reachability_(schedule_, *device_, settings),
      connections_(*this, schedule_, rails_[0].state, config.name),
      handshaker_({rails_, schedule_, connections_, reachability_}, config, context,
                  std::move(contexts), settings) {
  single_copier = reader_;
}

void NicTransport::start(TransportHost& host) {
  schedule_.start(host);
  if (reader_) reader_->start(host);
}

Channel* NicTransport::connect(const ContextAddress& peer, const char*& /*why_not*/) {
  for (const Connection* other : connections_.named(peer)) {
    // A second call would take the place of that connection at the peer.
    if (other->phase != Phase::over && other->may_lead_to(peer.address)) {
      fail(FI_EADDRINUSE, "{} is in the address vector twice, and connected by its other entry",
           schedule_.host().format().to_text(peer.address));
    }
  }
  Connection& connection = connections_.add(peer);
  handshaker_.call(connection, device_->now());
  return &connection;
}

bool NicTransport::poll() {
  schedule_.count_poll();
  bool worked = schedule_.has_senders();
  if (worked) transmit_waiting(device_->now());
  Time now;
  RailSet::Member& busiest = rails_.busiest();
  bool arrived = poll_rail(busiest, now);
  for (size_t i = 0; rails_.size() > 1 && i < rails_.size(); ++i) {
    RailSet::Member& rail = rails_[i];
    if (&rail != &busiest && RailSet::is_due(rail, now)) arrived |= poll_rail(rail, now);
  }
  if (arrived) {
    worked = true;
    // The engine refills the streams first, as one that runs dry loses its grant at the receiver.
    if (schedule_.has_senders()) schedule_.host().writable();
    if (schedule_.has_senders()) transmit_waiting(device_->now());
  }
  if (reader_) worked |= reader_->poll();
  if (now >= schedule_.next_timer()) run_timers(now);
  for (; Scheduled* ended = schedule_.first_ended(); worked = true)
    connections_.remove(static_cast<Connection&>(*ended));
  return worked;
}

/// Returns whether anything arrived, and sets `now`.
inline bool NicTransport::poll_rail(RailSet::Member& rail, Time& now) {
  Device& device = *rail.device;
  const std::span<const Arrival> arrivals = device.receive();
  now = device.now();
  for (const Arrival& arrival : arrivals) on_datagrams(rail.state, arrival, now);
  if (arrivals.empty()) {
    // ICMP errors wait for an empty queue, so that what a peer sent before it died is delivered.
    for (int taken = 0; taken < kMostIcmpErrorsPerPoll; ++taken) {
      const auto icmp = device.take_icmp_error();
      if (!icmp) break;
      on_icmp_error(rail.state, *icmp, now);
    }
  } else {
    rails_.on_arrival(rail, now);
  }
  if (now >= rail.state.grants.deadline()) rail.state.grants.rotate(now);
  return !arrivals.empty();
}

void NicTransport::on_datagrams(DeviceState& rail, const Arrival& arrival, Time now) {
  const Reception reception{now, now - arrival.waited, arrival.marked};
  for (Bytes bytes = arrival.bytes; bytes.size() >= sizeof(PacketHeader);) {
    const auto prefix = load<PacketPrefix>(bytes.data());
    if (prefix.size < sizeof(PacketHeader) || prefix.size > bytes.size()) return;
    if (is_handshake(prefix.type)) [[unlikely]] {
      if (&rail.device != device_) return;
      // If this fails, the packet will come again.
      succeeds([&] { handshaker_.on_packet(bytes.first(prefix.size), arrival, now); });
    } else {
      on_packet(rail, bytes.first(prefix.size), arrival, reception);
    }
    bytes = bytes.subspan(prefix.size);
  }
}

void NicTransport::on_packet(DeviceState& rail, Bytes packet, const Arrival& arrival,
                             const Reception& reception) {
  const auto header = load<PacketHeader>(packet.data());
  Connection* found = connections_.find(header.connection);
  if (!found || header.type < PacketType::data || header.type > PacketType::path_response) return;
  Connection& connection = *found;
  Stream& stream = connection.stream;
  const bool goodbye = header.type == PacketType::close || header.type == PacketType::closed;
  if (connection.phase != Phase::established && !(goodbye && connection.phase == Phase::closing))
    return;

  Subflow* const subflow = stream.subflow_for(header);
  if (!subflow || &subflow->rail != &rail) return;

  Bytes payload = packet.subspan(sizeof header);
  if (PacketCipher* cipher = subflow->cipher()) [[unlikely]] {
    const std::optional<Bytes> plain = cipher->open(packet);
    if (!plain) return;
    payload = *plain;
  }
  if (!stream.admit(header, reception.now)) return;
  if (subflow == &stream.first() && Reachability::concerns(connection, header, arrival.source))
      [[unlikely]] {
    reachability_.on_packet(connection, header, arrival, reception.now);
    if (is_reachability(header.type)) return;
  }

  if (stream.on_header(header, payload, reception)) {
    schedule_.host().acknowledged(connection, stream.acked());
    if (!stream.flushed()) schedule_.add_sender(connection);
  }
  if (header.type == PacketType::data) [[likely]] {
    subflow->on_data(header, payload, connection, reception);
    schedule_.add_receiver(connection);
  } else if (header.type == PacketType::sideband) {
    if (reader_) reader_->on_sideband(connection, payload);
  } else if (goodbye) {
    if (header.type == PacketType::close) subflow->send_control(PacketType::closed);
    return connection.end(Fate::departed, FI_ECONNRESET, "it closed its endpoint");
  }
  schedule_.set_timer(connection, connection.deadline());
}

void NicTransport::on_icmp_error(DeviceState& rail, const IcmpError& icmp, Time now) {
  // Only a quote with the connection's secret id, or its hello's nonce, is believed.
  static_assert(offsetof(PacketHeader, connection) == offsetof(Handshake, nonce));
  if (icmp.quote.size() < offsetof(PacketHeader, number)) return;
  const auto type = load<PacketType>(icmp.quote.data());
  Connection* connection =
      connections_.find_sender(load<uint64_t>(&icmp.quote[offsetof(PacketHeader, connection)]));
  if (!connection || connection->phase == Phase::over) return;
  // These may have gone to a forged source, and so say nothing about the peer.
  if (type == PacketType::path_challenge || type == PacketType::path_response) return;
  const bool refused = icmp.error == ECONNREFUSED;
  bool in_use = false;
  connection->stream.for_each_subflow([&](Subflow& each, State state) {
    if (&each.rail != &rail) return;
    if (icmp.error == EMSGSIZE) each.limit_datagrams(icmp.largest, now);
    in_use |= state == State::up;
  });
  if (icmp.error == EMSGSIZE) return;
  if (connection->phase == Phase::calling) {
    Handshaker::on_unreachable(*connection, refused ? FI_ECONNREFUSED : FI_EHOSTUNREACH,
                               refused ? "nothing listens at its port" : "it is unreachable", now);
  } else if (refused && in_use) {
    Reachability::on_port_unreachable(*connection, now);
  }
}

void NicTransport::transmit_waiting(Time now) {
  while (Scheduled* sender = schedule_.take_sender()) {
    auto& connection = static_cast<Connection&>(*sender);
    if (connection.phase == Phase::established) connection.transmit(now);
  }
}

void NicTransport::run_timers(Time now) {
  schedule_.run_timers(now, [&](Scheduled& item) {
    auto& connection = static_cast<Connection&>(item);
    if (const int failure = failure_of_devices(connection.stream))
      connection.end(Fate::lost, failure, "our own port has failed");
    if (connection.phase != Phase::over && now >= connection.deadline())
      on_deadline(connection, now);
    return connection.deadline();
  });
}

void NicTransport::on_deadline(Connection& connection, Time now) {
  Stream& stream = connection.stream;
  if (connection.phase == Phase::calling) return handshaker_.repeat_hello(connection, now);
  if (connection.phase == Phase::closing) {
    const auto path = connection.attempts % 2 ? std::optional(0U) : std::nullopt;
    stream.for_each_subflow([&](Subflow& each, State state) {
      if (state != State::unproven) each.send_control(PacketType::close, {}, 0, path);
    });
    connection.resend_at = now + stream.lead().liveness().backoff(connection.attempts++ / 2);
    return;
  }
  const Stream::Health health = stream.on_timer(now, connection);
  if (health == Stream::Health::unanswered) handshaker_.ask_if_known(connection);
  if (health == Stream::Health::dead) {
    connection.end(Fate::lost, FI_ETIMEDOUT, "it has been silent for FI_NET_PEER_TIMEOUT");
  } else if (health == Stream::Health::stuck) {
    connection.end(Fate::lost, FI_ETIMEDOUT,
                   "it answers probes, but no data has reached it for FI_NET_PEER_TIMEOUT");
  }
  Reachability::check_port_unreachable(connection, now);
}

Time NicTransport::deadline() const {
  Time first = std::min(schedule_.deadline(), reader_ ? reader_->deadline() : kNever);
  for (size_t i = 0; i < rails_.size(); ++i)
    first = std::min(first, rails_[i].state.grants.deadline());
  return first;
}

Time NicTransport::arm() {
  transmit_waiting(device_->now());
  while (Scheduled* receiver = schedule_.take_receiver()) {
    auto& connection = static_cast<Connection&>(*receiver);
    if (connection.phase == Phase::established) connection.stream.flush_acks();
  }
  if (schedule_.next_timer() != kNever) run_timers(device_->now());
  return rails_.arm() ? deadline() : kAtOnce;
}

bool NicTransport::flushed() const {
  bool all = true;
  connections_.for_each([&](const Connection& each) { all &= each.stream.flushed(); });
  return all;
}

bool NicTransport::say_goodbye() {
  handshaker_.stop_listening();
  const Time now = device_->now();
  connections_.for_each([&](Connection& connection) {
    if (connection.phase == Phase::calling)
      connection.end(Fate::replaced, FI_ESHUTDOWN, "we closed");
    if (connection.phase != Phase::established) return;
    // The close carries our last acknowledgement, so it is repeated until it is answered.
    connection.phase = Phase::closing;
    connection.attempts = 0;
    on_deadline(connection, now);
    connection.watch();
  });
  return connections_.empty();
}

netshm_path_stats NicTransport::statistics() const {
  netshm_path_stats result = stats;
  for (size_t i = 0; i < rails_.size(); ++i)
    result.retransmissions += rails_[i].state.retransmissions;
  Duration sum{};
  connections_.for_each([&](const Connection& each) {
    if (each.session && each.peer_nonce != 0) sum += each.stream.round_trip();
  });
  if (stats.peers > 0) result.rtt_ns = sum / 1ns / stats.peers;
  return result;
}

std::vector<netshm_rail_stats> NicTransport::rail_statistics() const {
  std::vector<netshm_rail_stats> all;
  for (size_t i = 0; i < rails_.size(); ++i) {
    const DeviceState& rail = rails_[i].state;
    netshm_rail_stats result{.tx_bytes = rail.sent_bytes,
                             .rx_bytes = rail.received_bytes,
                             .retransmissions = rail.retransmissions,
                             .failovers = rail.failovers};
    rails_[i].name.copy(result.name, sizeof result.name - 1);
    Duration sum{};
    connections_.for_each([&](Connection& connection) {
      if (connection.phase != Phase::established) return;
      connection.stream.for_each_subflow([&](const Subflow& each, State state) {
        if (&each.rail != &rail) return;
        ++(state == State::up ? result.peers_up : result.peers_down);
        if (state == State::up) sum += each.path().round_trip.smoothed();
      });
    });
    if (result.peers_up > 0) result.rtt_ns = sum / 1ns / result.peers_up;
    all.push_back(result);
  }
  return all;
}

}  // namespace netshm::net
