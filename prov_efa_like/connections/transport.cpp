#include "prov_efa_like/connections/transport.hpp"

namespace netshm::net {

constexpr int kMostIcmpErrorsPerPoll = 64;
constexpr int kMostReadsForGap = 8;

static uint64_t connection_id_in(Bytes packet) {
  static_assert(offsetof(PacketHeader, connection) == offsetof(Handshake, nonce));
  return load<uint64_t>(&packet[offsetof(PacketHeader, connection)]);
}

NicTransport::NicTransport(std::vector<Rail> rails, const EndpointConfig& config, uint8_t context,
                           std::vector<Address> contexts, const Settings& settings)
    : Transport({.acknowledges_delivery = true}),
      rails_(std::move(rails), settings),
      device_(rails_[0].device.get()),
      reader_(device_->remote_reader()),
      traversal_(schedule_, *device_, settings),
      connections_(*this, schedule_, traversal_, rails_[0].state, config.name),
      handshaker_(rails_, schedule_, connections_, config, context, std::move(contexts), settings,
                  traversal_.keepalive_period()) {
  single_copier = reader_;
}

void NicTransport::start(TransportHost& host) {
  schedule_.start(host);
  if (reader_) reader_->start(host);
}

Channel* NicTransport::connect(const ContextAddress& peer, const char*& /*why_not*/) {
  for (const Connection* other : connections_.named(peer)) {
    // A second call would take the place of that connection at the peer.
    if (!other->is_over() && other->may_lead_to(peer.address)) {
      fail(FI_EADDRINUSE, "{} is in the address vector twice, and connected by its other entry",
           schedule_.host().format().to_text(peer.address));
    }
  }
  Connection& connection = connections_.add(peer);
  handshaker_.call(connection, device_->now());
  return &connection;
}

/// The whole poll of the network.
bool NicTransport::poll() {
  schedule_.count_poll();
  bool worked = schedule_.has_senders();
  if (worked) transmit_waiting();  // bursts that were held back since the last poll
  Time now;
  if (rails_.poll(now, [&](DeviceState& rail) { return poll_rail(rail, now); })) {
    worked = true;
    // Acknowledgements may have made room. The engine refills the streams before they transmit,
    // because a stream that runs dry loses its grant at the receiver.
    if (schedule_.has_senders()) schedule_.host().writable();
    if (schedule_.has_senders()) transmit_waiting();
  }
  if (reader_) worked |= reader_->poll();
  if (now >= schedule_.next_timer()) run_timers(now);
  for (; Scheduled* ended = schedule_.first_ended(); worked = true)
    connections_.remove(static_cast<Connection&>(*ended));
  return worked;
}

/// Returns whether anything arrived, and sets `now`.
inline bool NicTransport::poll_rail(DeviceState& rail, Time& now) {
  Device& device = rail.device;
  const std::span<const Arrival> arrivals = device.receive();
  now = device.now();
  for (const Arrival& arrival : arrivals) on_datagrams(rail, arrival, now);
  if (arrivals.empty()) {
    // ICMP errors wait for an empty queue, so that what a peer sent before it died is delivered.
    for (int taken = 0; taken < kMostIcmpErrorsPerPoll; ++taken) {
      const auto icmp = device.take_icmp_error();
      if (!icmp) break;
      on_icmp_error(rail, *icmp, now);
    }
  }
  if (now >= rail.grants.deadline()) rail.grants.rotate(now);
  if (rail.full) resume_if_writable(rail);
  const bool arrived = !arrivals.empty();
  return (rail.links && poll_links(rail, arrived, now)) || arrived;
}

inline bool NicTransport::poll_links(DeviceState& rail, bool has_datagrams, Time now) {
  polled_rail_ = &rail;
  const bool worked = rail.links->poll(*this, has_datagrams, now);
  if (rail.links->sweep_due() < sweep_timer_)
    schedule_.host().set_timer(sweep_timer_ = rail.links->sweep_due());
  return worked;
}

void NicTransport::on_link_packet(TcpLink& link, Bytes packet, Time now) noexcept {
  DeviceState& rail = *polled_rail_;
  const auto head = load<PacketHeader>(packet.data());
  // A run lands in place only if all before it has come, and that may be in the datagram socket.
  for (int reads = 0; head.type == PacketType::bulk && reads < kMostReadsForGap; ++reads) {
    const Connection* connection = connections_.find(head.connection);
    if (!connection || !connection->stream.lacks_bytes_before(head)) break;
    const std::span<const Arrival> arrivals = rail.device.receive();
    if (arrivals.empty()) break;
    now = rail.device.now();
    for (const Arrival& arrival : arrivals) on_datagrams(rail, arrival, now);
  }
  const Route& route = link.route;
  if (link.is_open())
    on_datagrams(rail, {packet, {}, false, route.remote.bytes(), route.local, &link}, now);
}

void NicTransport::on_link_ended(const TcpLink& link, Time now) noexcept {
  succeeds([&] {
    for (uint8_t context = 0; context < limits::kContexts; ++context) {
      for (Connection* each : connections_.named({link.route.remote, context})) {
        if (!each->call()) continue;
        if (const auto failure = each->call()->on_link_ended(link, now)) each->end(*failure);
      }
    }
  });
}

Time NicTransport::on_timer(Time /*now*/) {
  const Time now = device_->now();
  sweep_timer_ = kNever;
  rails_.for_each_link_table([&](LinkTable& links) {
    if (now >= links.sweep_due()) links.sweep(now);
    if (links.deadline() == kAtOnce) schedule_.host().request_poll(false);
    sweep_timer_ = std::min(sweep_timer_, links.sweep_due());
  });
  return std::min(traversal_.on_timer(now), sweep_timer_);
}

void NicTransport::resume_if_writable(DeviceState& rail) {
  if (!rail.device.writable()) return;
  rail.full = false;
  schedule_.host().unwatch(rail.device.room_fd());
  schedule_.resume_blocked([&](Scheduled& item) {
    auto& connection = static_cast<Connection&>(item);
    connection.stream.on_writable();
    if (connection.is_established()) connection.transmit(rail.device.now());
    return !rail.full;
  });
}

void NicTransport::on_event(int fd) {
  for (size_t i = 0; i < rails_.size(); ++i) {
    if (fd == rails_[i].device->room_fd()) resume_if_writable(rails_[i].state);
  }
}

void NicTransport::on_datagrams(DeviceState& rail, const Arrival& arrival, Time now) {
  const Reception reception{now, now - arrival.waited, arrival.marked};
  for (Bytes bytes = arrival.bytes; bytes.size() >= sizeof(PacketHeader);) {
    const auto prefix = load<PacketPrefix>(bytes.data());
    if (prefix.size < sizeof(PacketHeader) || prefix.size > bytes.size()) return;
    const Bytes packet = bytes.first(prefix.size);
    bytes = bytes.subspan(prefix.size);
    if (is_handshake(prefix.type)) [[unlikely]] {
      // If memory runs out here, the peer will repeat its packet.
      succeeds([&] { handshaker_.on_packet(rail, packet, arrival, now); });
    } else if (Connection* connection = connections_.find(connection_id_in(packet))) {
      connection->on_packet(rail, packet, bytes, arrival, reception);
    }
  }
}

void NicTransport::on_icmp_error(const DeviceState& rail, const IcmpError& icmp, Time now) {
  if (icmp.quote.size() < offsetof(PacketHeader, number)) return;
  // These two may have been sent to a forged source, so their errors say nothing about the peer.
  const auto type = load<PacketType>(icmp.quote.data());
  if (type == PacketType::path_challenge || type == PacketType::path_response) return;
  // Only an error that quotes a connection's secret id, or the nonce of its hello, is believed.
  Connection* connection = connections_.find_sender(connection_id_in(icmp.quote));
  if (connection && !connection->is_over()) connection->on_icmp_error(rail, icmp, now);
}

void NicTransport::transmit_waiting() {
  const Time now = device_->now();
  while (Scheduled* sender = schedule_.take_sender()) {
    auto& connection = static_cast<Connection&>(*sender);
    if (connection.is_established()) connection.transmit(now);
  }
}

void NicTransport::run_timers(Time now) {
  schedule_.run_timers(now, [&](Scheduled& item) {
    auto& connection = static_cast<Connection&>(item);
    connection.check_devices();
    if (const Time deadline = connection.deadline(); now < deadline) return deadline;
    if (connection.call()) {
      handshaker_.send_hello(connection, now);
    } else if (connection.on_timer(now)) {
      handshaker_.ask_if_known(connection);
    }
    return connection.deadline();
  });
}

Time NicTransport::deadline() const {
  Time first = std::min(schedule_.deadline(), reader_ ? reader_->deadline() : kNever);
  for (size_t i = 0; i < rails_.size(); ++i)
    first = std::min(first, rails_[i].state.grants.deadline());
  rails_.for_each_link_table(
      [&](const LinkTable& links) { first = std::min(first, links.deadline()); });
  return first;
}

Time NicTransport::arm() {
  transmit_waiting();
  while (Scheduled* receiver = schedule_.take_receiver()) {
    auto& connection = static_cast<Connection&>(*receiver);
    if (connection.is_established()) connection.stream.flush_acks();
  }
  if (schedule_.next_timer() != kNever) run_timers(device_->now());
  for (size_t i = 0; i < rails_.size(); ++i) {
    // While nobody polls, the progress thread waits for room. If it cannot, the timers do.
    if (rails_[i].state.full)
      succeeds([&] { schedule_.host().watch(rails_[i].device->room_fd()); });
  }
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
  connections_.for_each([&](Connection& connection) { connection.close(now); });
  return connections_.empty();
}

netshm_path_stats NicTransport::statistics() const {
  netshm_path_stats result = stats;
  for (size_t i = 0; i < rails_.size(); ++i)
    result.retransmissions += rails_[i].state.retransmissions;
  rails_.for_each_link_table([&](const LinkTable& links) {
    result.tcp_tx_bytes += links.sent_bytes;
    result.tcp_rx_bytes += links.received_bytes;
    result.tcp_links += links.members();
  });
  Duration sum{};
  connections_.for_each([&](const Connection& each) {
    if (each.session && each.peer().nonce != 0) sum += each.stream.round_trip();
    result.tcp_only_peers += each.stream.lead().tunnels();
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
                             .failovers = rail.failovers,
                             .tcp_tx_bytes = rail.links ? rail.links->sent_bytes : 0,
                             .tcp_rx_bytes = rail.links ? rail.links->received_bytes : 0};
    rails_[i].name.copy(result.name, sizeof result.name - 1);
    Duration sum{};
    connections_.for_each([&](Connection& connection) {
      if (!connection.is_established()) return;
      connection.stream.for_each_subflow([&](const Subflow& each, Multipath::State state) {
        if (&each.rail != &rail) return;
        const bool up = state == Multipath::State::up;
        ++(up ? result.peers_up : result.peers_down);
        if (up) sum += each.path().round_trip.smoothed();
      });
    });
    if (result.peers_up > 0) result.rtt_ns = sum / 1ns / result.peers_up;
    all.push_back(result);
  }
  return all;
}

}  // namespace netshm::net
