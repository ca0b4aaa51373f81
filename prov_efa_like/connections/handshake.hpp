// Making connections.
//
//   caller                               listener
//   hello(nonce)          ->
//                         <-  challenge(cookie)       keeps no state; or redirect, to a context
//   hello(nonce, cookie)  ->
//                         <-  welcome(its own nonce)
//
// A hello is signed with the caller's pass (core/security/admission.hpp), and so is the challenge.
// The second hello and the welcome then tell each side's own token. From the welcome on, a
// handshake packet is signed with its receiver's token.
//
// The cookie shows that the caller receives at the address that its packets come from. It also
// covers the connection that the listener has with that name, so an old hello cannot replace a
// newer one. The connection's ids and its encryption keys are keyed hashes of both nonces: a
// replayed handshake meets a fresh nonce, and gets other ids. Both sides compute the same ids,
// whoever called, so two who call each other at once end up with one connection.
//
// An inquiry asks a silent peer whether it still knows us. If not, the peer says reset. Another
// endpoint at its port cannot check the signature, and sends a refusal.
#pragma once

#include "peer_api/provider.hpp"
#include "prov_efa_like/connections/connection_table.hpp"
#include "prov_efa_like/connections/handshake_writer.hpp"

namespace netshm::net {

class Handshaker {
 public:
  /// `contexts` has the device address of each of the endpoint's contexts.
  Handshaker(const RailSet& rails, Schedule& schedule, ConnectionTable& connections,
             const EndpointConfig& config, uint8_t context, std::vector<Address> contexts,
             const Settings& settings, Duration keepalive_period);

  /// `round_trip` is that of an earlier connection to the peer, if there was one.
  void call(Connection& connection, Time now, Duration round_trip = {});
  /// Also for the timer of a connection that is calling.
  void send_hello(Connection& connection, Time now, uint32_t echoed_age_us = 0);
  /// Sends an inquiry to a silent peer. If that has restarted, it ignores our other packets.
  void ask_if_known(Connection& connection);

  void on_packet(DeviceState& rail, Bytes bytes, const Arrival& arrival, Time now);
  void stop_listening() { listening_ = false; }

 private:
  bool authenticate(ReceivedHandshake& received);
  Connection* call_answered_by(const Handshake& reply) const;
  Connection* inquirer_answered_by(const Handshake& reply) const;
  void on_refusal(const Handshake& refusal, Time now);
  void on_challenge(const ReceivedHandshake& reply, Time now);
  void on_welcome(const ReceivedHandshake& welcome, Time now);
  void on_reset(const ReceivedHandshake& reset, Time now);

  void on_hello(const ReceivedHandshake& hello, Time now);
  bool check_cookie(const ReceivedHandshake& hello, const Connection* incumbent, Time now);
  void accept(const ReceivedHandshake& hello, std::span<Connection* const> namesakes, Time now);
  void refuse_and_warn(const ReceivedHandshake& question, Handshake::Refusal reason,
                       const char* why, Time now);
  void refuse_stranger(const ReceivedHandshake& question, Time now);

  uint64_t id_of(uint64_t nonce, uint64_t other_nonce, Token receivers) const;
  uint64_t incoming_id_of(const Handshake& packet) const {
    return id_of(packet.nonce, packet.echo, admission_.token());
  }
  bool agrees_on_encryption(const Handshake& theirs) const;
  std::unique_ptr<PacketCipher> cipher_for(const Connection& connection, const Handshake& theirs);
  void establish(Connection& connection, const ReceivedHandshake& theirs, Time now);
  Connection* supersede(Connection& connection, const ReceivedHandshake& theirs, Time now);

  const RailSet& rails_;
  Device& device_;          // these two are the first rail's
  LinkTable* const links_;  // null without TCP
  Schedule& schedule_;
  ConnectionTable& connections_;

  const uint8_t context_;
  const std::vector<Address> contexts_;
  Admission admission_;
  const Secret cookie_key_ = Secret::random();
  const uint32_t features_;
  HandshakeWriter writer_;
  Detours detours_;
  std::unique_ptr<PacketCipher::Buffers> cipher_buffers_;  // if we encrypt
  Time next_warning_;
  bool listening_ = true;
};

}  // namespace netshm::net
