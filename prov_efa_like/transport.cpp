#include "prov_efa_like/transport.hpp"

namespace netshm::net {

using Phase = Connection::Phase;

NicTransport::NicTransport(std::unique_ptr<Device> device, const EndpointConfig& config,
                           uint8_t context, std::vector<Address> contexts, Duration peer_timeout)
    : Transport(false),
      device_(std::move(device)),
      reader_(device_->remote_reader()),
      device_state_(*device_, peer_timeout),
      name_{config.name, context},
      contexts_(std::move(contexts)),
      key_(config.key),
      incarnation_(config.incarnation),
      born_(device_->now()),
      inject_size_(config.inject_size) {}

bool NicTransport::poll() {
  ++polls_;
  bool worked = !waiting_.empty();
  if (worked) transmit_waiting(device_->now());
  const std::span<const Arrival> arrivals = device_->receive();
  const Time now = device_->now();
  for (const Arrival& arrival : arrivals)
    on_datagrams(arrival.bytes, {now, now - arrival.waited, arrival.marked});
  if (arrivals.empty()) {
    // Only now: what a peer sent before it died comes first.
    constexpr int kMostIcmpErrorsPerPoll = 64;
    for (int taken = 0; taken < kMostIcmpErrorsPerPoll; ++taken) {
      const auto icmp = device_->take_icmp_error();
      if (!icmp) break;
      on_icmp_error(*icmp, now);
    }
  } else {
    worked = true;
    // The engine first: a stream that runs dry loses its grant at the receiver.
    if (!waiting_.empty()) host_->writable();
    if (!waiting_.empty()) transmit_waiting(device_->now());
  }
  if (reader_) worked |= reader_->poll(*host_);
  if (now >= next_timer_) run_timers(now);
  if (now >= device_state_.grants.deadline()) device_state_.grants.rotate(now);
  for (; !ended_.empty(); worked = true) bury(ended_.front());
  return worked;
}

Connection* NicTransport::find(uint64_t key) {
  if (last_found_ && last_found_->key == key) return last_found_;
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? nullptr : last_found_ = found->second;
}

void NicTransport::on_datagrams(Bytes bytes, const Reception& reception) {
  while (bytes.size() >= sizeof(PacketHeader)) {
    const auto prefix = load<PacketPrefix>(bytes.data());
    if (prefix.size < sizeof(PacketHeader) || prefix.size > bytes.size()) return;
    if (is_handshake(prefix.type)) [[unlikely]] {
      // If this fails, the packet will come again.
      succeeds([&] { on_handshake(bytes.first(prefix.size), reception.now); });
    } else {
      on_packet(bytes.first(prefix.size), reception);
    }
    bytes = bytes.subspan(prefix.size);
  }
}

void NicTransport::on_packet(Bytes packet, const Reception& reception) {
  const auto header = load<PacketHeader>(packet.data());
  const Bytes payload = packet.subspan(sizeof header);
  Connection* found = find(header.connection);
  if (!found || header.type < PacketType::data || header.type > PacketType::note) return;
  Connection& connection = *found;
  Stream& stream = connection.stream;
  const bool goodbye = header.type == PacketType::close || header.type == PacketType::closed;
  if (connection.phase != Phase::established && !(goodbye && connection.phase == Phase::closing))
    return;

  if (stream.on_header(header, payload, reception)) {
    host_->acknowledged(connection, stream.acked());
    if (!stream.flushed() && !connection.send_hook.is_linked()) waiting_.push_back(connection);
  }
  if (header.type == PacketType::data) [[likely]] {
    stream.on_data(header, payload, connection, reception);
  } else if (header.type == PacketType::note) {
    if (reader_) reader_->on_note(connection, payload);
  } else if (goodbye) {
    if (header.type == PacketType::close) stream.send_control(PacketType::closed);
    return end(connection, Fate::departed, FI_ECONNRESET, "it closed its endpoint");
  }
  schedule(connection);
}

void NicTransport::on_icmp_error(const IcmpError& icmp, Time now) {
  // Only a quote with the connection's secret id, or its hello's nonce, is believed.
  static_assert(offsetof(PacketHeader, connection) == offsetof(Handshake, nonce));
  if (icmp.quote.size() < offsetof(PacketHeader, number)) return;
  Connection* connection = find(load<uint64_t>(&icmp.quote[offsetof(PacketHeader, connection)]));
  if (!connection || connection->phase == Phase::over) return;
  const bool refused = icmp.error == ECONNREFUSED;
  if (icmp.error == EMSGSIZE) {
    connection->stream.limit_datagrams(icmp.largest, now);
  } else if (connection->phase == Phase::calling) {
    on_unreachable(*connection, refused ? FI_ECONNREFUSED : FI_EHOSTUNREACH,
                   refused ? "nothing listens at its port" : "it is unreachable", now);
  } else if (refused) {
    end(*connection, Fate::lost, FI_ECONNRESET, "its process ended");
  }
}

void NicTransport::ask_if_alive(const Connection& connection) {
  const PacketHeader quote{.connection = connection.key};
  device_->ask_if_alive(connection.device_address, bytes_of(quote));
}

void NicTransport::hold(Connection& connection) {
  if (!connection.send_hook.is_linked()) waiting_.push_back(connection);
  host_->request_poll(true);
}

void NicTransport::transmit_waiting(Time now) {
  while (!waiting_.empty()) {
    Connection& connection = waiting_.front();
    waiting_.pop_front();
    if (connection.phase == Phase::established) connection.transmit(now);
  }
}

void NicTransport::schedule(Connection& connection) {
  const Time deadline = connection.deadline();
  if (deadline == kNever) return;
  if (!connection.timer_hook.is_linked()) timed_.push_back(connection);
  next_timer_ = std::min(next_timer_, deadline);
}

void NicTransport::watch(Connection& connection) {
  schedule(connection);
  host_->request_poll(false);
}

void NicTransport::run_timers(Time now) {
  next_timer_ = kNever;
  const int failure = device_->failure();
  for (auto next = timed_.begin(); next != timed_.end();) {
    Connection& connection = *next++;
    if (failure != 0) end(connection, Fate::lost, failure, "our own port has failed");
    if (connection.phase != Phase::over && now >= connection.deadline()) on_timer(connection, now);
    const Time deadline = connection.deadline();
    if (deadline == kNever) connection.timer_hook.unlink();
    next_timer_ = std::min(next_timer_, deadline);
  }
}

void NicTransport::on_timer(Connection& connection, Time now) {
  Stream& stream = connection.stream;
  if (connection.phase == Phase::calling) return send_hello(connection, now);
  if (connection.phase == Phase::closing) {
    stream.send_control(PacketType::close, {}, 0,
                        connection.attempts % 2 ? std::optional(0U) : std::nullopt);
    connection.resend_at = now + stream.backoff(connection.attempts++ / 2);
    return;
  }
  const Stream::Health health = stream.on_timer(now, connection);
  // It may have restarted, and then knows neither the connection's id nor whom to tell.
  if (health == Stream::Health::unanswered) {
    send_welcome(connection, connection.attempts++);
    ask_if_alive(connection);
  }
  if (health == Stream::Health::dead) {
    end(connection, Fate::lost, FI_ETIMEDOUT, "it has been silent for FI_NET_PEER_TIMEOUT");
  } else if (health == Stream::Health::stuck) {
    end(connection, Fate::lost, FI_ETIMEDOUT,
        "it answers probes, but no data has reached it for FI_NET_PEER_TIMEOUT");
  }
}

Time NicTransport::deadline() const {
  if (!waiting_.empty() || !ended_.empty()) return kAtOnce;
  return std::min(
      {next_timer_, device_state_.grants.deadline(), reader_ ? reader_->deadline() : kNever});
}

Time NicTransport::arm() {
  transmit_waiting(device_->now());
  for (Connection& connection : timed_) {
    if (connection.phase == Phase::established) connection.stream.flush_ack();
  }
  if (!timed_.empty()) run_timers(device_->now());
  return device_->arm() ? deadline() : kAtOnce;
}

void NicTransport::end(Connection& connection, Fate fate, int error, const char* cause) noexcept {
  if (connection.phase == Phase::over) return;
  connection.phase = Phase::over;
  connection.resend_at = kNever;
  connection.fate = fate;
  connection.error = error;
  connection.cause = cause;
  connection.send_hook.unlink();
  ended_.push_back(connection);
  host_->request_poll(false);
}

void NicTransport::bury(Connection& connection) {
  std::string cause;
  succeeds([&] {
    cause = text("{} (we are {})", connection.cause, host_->format().to_text(name_.address));
  });
  if (connection.session) host_->closed(connection, connection.fate, connection.error, cause);
  if (reader_) reader_->forget(connection);
  by_key_.erase(connection.key);
  last_found_ = nullptr;
  connections_.erase(connections_.find(connection.name));
}

bool NicTransport::flushed() const {
  return std::ranges::all_of(connections_,
                             [](const auto& item) { return item.second->stream.flushed(); });
}

bool NicTransport::say_goodbye() {
  leaving_ = true;
  const Time now = device_->now();
  for (const auto& [name, connection] : connections_) {
    if (connection->phase == Phase::calling)
      end(*connection, Fate::replaced, FI_ESHUTDOWN, "we closed");
    if (connection->phase != Phase::established) continue;
    // The close carries our last acknowledgement, so it is repeated until it is answered.
    connection->phase = Phase::closing;
    connection->attempts = 0;
    on_timer(*connection, now);
    watch(*connection);
  }
  return connections_.empty();
}

netshm_path_stats NicTransport::statistics() const {
  netshm_path_stats result = stats;
  result.retransmissions = device_state_.retransmissions;
  Duration sum{};
  for (const auto& [name, connection] : connections_) {
    if (connection->session && connection->peer_nonce != 0) sum += connection->stream.round_trip();
  }
  if (stats.peers > 0) result.rtt_ns = sum / 1ns / stats.peers;
  return result;
}

}  // namespace netshm::net
