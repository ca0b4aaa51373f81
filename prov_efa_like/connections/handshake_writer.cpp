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

int HandshakeWriter::emit(Bytes packet, const Route& route, TcpLink* link) {
  const auto path = load<uint8_t>(&packet[offsetof(Handshake, path)]);
  const auto type = load<PacketType>(packet.data());
  const bool asks = type == PacketType::hello || type == PacketType::inquiry;
  if (!link) return device_state_.send(route, path, packet, asks);
  const iovec whole{const_cast<std::byte*>(packet.data()), packet.size()};
  link->send_packet({&whole, 1});
  return 0;
}

int HandshakeWriter::send(Handshake packet, const Pass& pass, const Route& route, TcpLink* link,
                          std::span<const WireRail> rails) {
  if (route.remote.empty()) return 0;
  packet.to = WireAddress::of(route.remote);
  packet.rails = static_cast<uint8_t>(rails.size());
  packet.size += rails.size_bytes();
  packet.credential = pass.credential;
  if (packet.tells_token())
    packet.masked_token = static_cast<uint64_t>(admission_.token()) ^ packet.mask_by(pass.secret);
  packet.signature = packet.signature_by(pass.secret, std::as_bytes(rails));
  std::array<std::byte, sizeof packet + kMostRails * sizeof(WireRail)> datagram;
  store(datagram.data(), packet);
  copy_bytes(&datagram[sizeof packet], std::as_bytes(rails));
  return emit(Bytes(datagram).first(packet.size), route, link);
}

int HandshakeWriter::hello(const Connection& connection, uint32_t echoed_age_us) {
  Call& call = *connection.call();
  Handshake hello = packet_of(connection, PacketType::hello, call.next_path());
  hello.cookie = call.cookie();
  hello.echoed_age_us = echoed_age_us;
  const Route& route = connection.reachability.route();
  if (call.uses_tcp()) {
    if (TcpLink* link = device_state_.links->find_or_dial(route, device_state_.device.now())) {
      send(hello, call.pass(), route, link, other_rails_);
      call.on_link(*link);
    }
  }
  return call.uses_datagrams() ? send(hello, call.pass(), route, nullptr, other_rails_) : 0;
}

void HandshakeWriter::welcome(const Connection& connection, const ReceivedHandshake& hello) {
  send(packet_of(connection, PacketType::welcome, hello.packet.path),
       admission_.pass_to(connection.peer().token), connection.reachability.route(), hello.link,
       other_rails_);
}

void HandshakeWriter::inquiry(const Connection& connection, unsigned path) {
  const Handshake inquiry = packet_of(connection, PacketType::inquiry, path);
  const Pass pass = admission_.pass_to(connection.peer().token);
  const Route& route = connection.reachability.route();
  if (TcpLink* link = connection.open_link()) send(inquiry, pass, route, link);
  if (!device_state_.links || !device_state_.links->is_forced) send(inquiry, pass, route, nullptr);
}

void HandshakeWriter::challenge(const ReceivedHandshake& hello, uint64_t cookie) {
  Handshake challenge = reply_to(hello.packet, PacketType::challenge);
  challenge.cookie = cookie;
  send(challenge, hello.pass, hello.route, hello.link);
}

void HandshakeWriter::redirect(const ReceivedHandshake& hello, const Address& locator) {
  Handshake redirect = reply_to(hello.packet, PacketType::redirect);
  redirect.locator = WireAddress::of(locator);
  send(redirect, hello.pass, hello.route, hello.link);
}

void HandshakeWriter::reset(const ReceivedHandshake& inquiry) {
  Handshake reset = packet(PacketType::reset, inquiry.packet.path);
  reset.nonce = inquiry.packet.echo;
  reset.echo = inquiry.packet.nonce;
  send(reset, inquiry.pass, inquiry.route, inquiry.link);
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
                          .locator = common_.locator};
  emit(bytes_of(refusal).first(refusal.size), question.route, question.link);
}

}  // namespace netshm::net
