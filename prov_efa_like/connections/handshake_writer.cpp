#include "prov_efa_like/connections/handshake_writer.hpp"

namespace netshm::net {

HandshakeWriter::HandshakeWriter(const RailSet& rails, Admission& admission,
                                 const EndpointConfig& config, uint8_t context, uint32_t features,
                                 Duration keepalive_period)
    : device_state_(rails[0].state),
      admission_(admission),
      other_rails_(rails.advertised().subspan(1)),
      born_(device_state_.device.now()),
      common_{
          .from_context = context,
          .locator = WireAddress::of(device_state_.device.address()),
          .from = WireAddress::of(config.name),
          .incarnation = config.incarnation,
          .largest_datagram = static_cast<uint32_t>(device_state_.device.traits().sizes.front()),
          .inject_size = static_cast<uint32_t>(config.inject_size),
          .features = features,
          .keepalive_ms = static_cast<uint32_t>(std::min<int64_t>(
              std::chrono::ceil<std::chrono::milliseconds>(keepalive_period).count(), UINT32_MAX)),
          .network = rails.advertised().front().network} {}

Duration HandshakeWriter::round_trip_of(const Handshake& reply, Time now) const {
  if (reply.echoed_age_us == 0) return {};
  return (static_cast<uint32_t>(age(now) / 1us) - reply.echoed_age_us + 1) * 1us;
}

Handshake HandshakeWriter::packet(PacketType type, unsigned path) const {
  const Device& device = device_state_.device;
  Handshake result = common_;
  result.type = type;
  result.path = static_cast<uint8_t>(path % device.traits().paths);
  result.age_ns = static_cast<uint64_t>(age(device.now()) / 1ns);
  result.window = static_cast<uint32_t>(device_state_.grants.first_window());
  return result;
}

Handshake HandshakeWriter::packet_of(const Connection& connection, PacketType type,
                                     unsigned path) const {
  const bool single_path = connection.reachability.route().single_path;
  Handshake result = packet(type, single_path ? 0 : path);
  result.to_context = connection.name.context;
  result.nonce = connection.nonce();
  if (type != PacketType::hello) result.echo = connection.peer().nonce;
  if (connection.reachability.behind_nat()) result.flags |= Handshake::kBehindNat;
  if (single_path) result.flags |= Handshake::kSinglePath;
  return result;
}

Handshake HandshakeWriter::reply_to(const Handshake& hello, PacketType type) const {
  Handshake result = packet(type, hello.path);
  result.echo = hello.nonce;
  result.echoed_age_us = echoed_age_of(hello);
  return result;
}

int HandshakeWriter::emit(Bytes packet, const Way& way) {
  const auto path = load<uint8_t>(&packet[offsetof(Handshake, path)]);
  const auto type = load<PacketType>(packet.data());
  const bool asks = type == PacketType::hello || type == PacketType::inquiry;
  if (way.detour) return way.detour->rail->send({way.detour->remote}, 0, packet, asks);
  if (!way.link) return device_state_.send(way.route, path, packet, asks);
  const iovec whole{const_cast<std::byte*>(packet.data()), packet.size()};
  way.link->send_packet({&whole, 1});
  return 0;
}

int HandshakeWriter::send(Handshake packet, const Pass& pass, const Way& way,
                          std::span<const WireRail> rails) {
  if (way.route.remote.empty()) return 0;
  if (way.detour) {
    packet.flags |= Handshake::kDetour;
    packet.path = 0;
  }
  packet.to = WireAddress::of(way.route.remote);
  packet.rails = static_cast<uint8_t>(rails.size());
  packet.size += rails.size_bytes();
  packet.credential = pass.credential;
  if (packet.tells_token())
    packet.masked_token = static_cast<uint64_t>(admission_.token()) ^ packet.mask_by(pass.secret);
  packet.signature = packet.signature_by(pass.secret, std::as_bytes(rails));
  std::array<std::byte, sizeof packet + kMostRails * sizeof(WireRail)> datagram;
  store(datagram.data(), packet);
  copy_bytes(&datagram[sizeof packet], std::as_bytes(rails));
  return emit(Bytes(datagram).first(packet.size), way);
}

int HandshakeWriter::hello(const Connection& connection, const Detours& detours,
                           uint32_t echoed_age_us) {
  Call& call = *connection.call();
  Handshake hello = packet_of(connection, PacketType::hello, call.next_path());
  hello.cookie = call.cookie();
  hello.echoed_age_us = echoed_age_us;
  const Route& route = connection.reachability.route();
  if (call.tries_all_detours() && call.uses_datagrams()) {
    succeeds([&] {
      for (const Detour& each : detours.to(route.remote))
        send(hello, call.pass(), {route, nullptr, each}, other_rails_);
    });
  } else if (std::optional<Detour> detour = call.detour()) {
    detour->remote =
        detour->rail->device.on_host_of(route.remote, detour->remote);  // after a redirect
    return send(hello, call.pass(), {route, nullptr, detour}, other_rails_);
  }
  if (call.uses_tcp()) {
    if (TcpLink* link = device_state_.links->find_or_dial(route, device_state_.device.now())) {
      send(hello, call.pass(), {route, link}, other_rails_);
      call.on_link(*link);
    }
  }
  return call.uses_datagrams() ? send(hello, call.pass(), {route}, other_rails_) : 0;
}

void HandshakeWriter::welcome(const Connection& connection, const ReceivedHandshake& hello) {
  send(packet_of(connection, PacketType::welcome, hello.packet.path),
       admission_.pass_to(connection.peer().token),
       {connection.reachability.route(), hello.link, hello.detour}, other_rails_);
}

void HandshakeWriter::inquiry(const Connection& connection, const Detours& detours, unsigned path) {
  const Handshake inquiry = packet_of(connection, PacketType::inquiry, path);
  const Pass pass = admission_.pass_to(connection.peer().token);
  const Route& route = connection.reachability.route();
  if (TcpLink* link = connection.open_link()) send(inquiry, pass, {route, link});
  if (device_state_.links && device_state_.links->is_forced) return;
  send(inquiry, pass, {route});
  if (const Subflow& lead = connection.stream.lead(); lead.index() != 0 && detours.is_allowed())
    send(inquiry, pass, {route, nullptr, Detour{&lead.rail, lead.route().remote}});
}

void HandshakeWriter::challenge(const ReceivedHandshake& hello, uint64_t cookie) {
  Handshake challenge = reply_to(hello.packet, PacketType::challenge);
  challenge.cookie = cookie;
  send(challenge, hello.pass, back_to(hello));
}

void HandshakeWriter::redirect(const ReceivedHandshake& hello, const Address& locator) {
  Handshake redirect = reply_to(hello.packet, PacketType::redirect);
  redirect.locator = WireAddress::of(locator);
  send(redirect, hello.pass, back_to(hello));
}

void HandshakeWriter::reset(const ReceivedHandshake& inquiry) {
  Handshake reset = packet(PacketType::reset, inquiry.packet.path);
  reset.nonce = inquiry.packet.echo;
  reset.echo = inquiry.packet.nonce;
  send(reset, inquiry.pass, back_to(inquiry));
}

void HandshakeWriter::refuse(const ReceivedHandshake& question, Handshake::Refusal reason) {
  if (question.route.remote.empty()) return;
  // A refusal is not signed, since a stranger could test guessed keys against a signature. It is no
  // longer than the question, so that it cannot amplify traffic towards a forged source.
  const Handshake refusal{.type = PacketType::refusal,
                          .size = std::min<uint16_t>(question.packet.size, sizeof(Handshake)),
                          .refusal = reason,
                          .path = question.packet.path,
                          .nonce = question.packet.echo,
                          .echo = question.packet.nonce,
                          .locator = common_.locator,
                          .flags = question.detour ? Handshake::kDetour : uint8_t{0}};
  emit(bytes_of(refusal).first(refusal.size), back_to(question));
}

}  // namespace netshm::net
