#pragma once

#include <unordered_map>

#include "peer_api/provider.hpp"
#include "prov_efa_like/connection.hpp"

namespace netshm::net {

/// One context's path over a NIC: it sorts datagrams to connections and runs their timers
/// (transport.cpp), and makes the connections (handshake.cpp).
class NicTransport final : public Transport {
 public:
  /// `contexts` has the device address of each of the endpoint's contexts.
  NicTransport(std::unique_ptr<Device> device, const EndpointConfig& config, uint8_t context,
               std::vector<Address> contexts, Duration peer_timeout);

  void start(TransportHost& host) override { host_ = &host; }
  Channel* connect(const ContextAddress& peer, const char*& why_not) override;
  bool poll() override;
  int wait_fd() const override { return device_->fd(); }
  Time arm() override;
  bool flushed() const override;
  bool say_goodbye() override;
  netshm_path_stats statistics() const override;

  /// When a timer is due. Unlike arm(), this sends nothing ahead of its time.
  Time deadline() const;

  // For the connections.
  TransportHost& host() const { return *host_; }
  uint64_t polls() const { return polls_; }
  /// Its bytes leave with the next poll, or else by the progress thread.
  void hold(Connection& connection);
  /// It has sent something, and its deadline may have come closer.
  void watch(Connection& connection);
  /// The next poll tells the engine, and destroys the connection.
  void end(Connection& connection, Fate fate, int error, const char* cause) noexcept;

 private:
  void on_datagrams(Bytes bytes, const Reception& reception);
  void on_packet(Bytes packet, const Reception& reception);
  void on_icmp_error(const IcmpError& icmp, Time now);
  void ask_if_alive(const Connection& connection);
  void transmit_waiting(Time now);
  void run_timers(Time now);
  using Transport::on_timer;
  void on_timer(Connection& connection, Time now);
  void schedule(Connection& connection);
  void bury(Connection& connection);
  Connection* find(uint64_t key);

  Connection& add(const ContextAddress& name);
  void file_under(Connection& connection, uint64_t key);
  void call(Connection& connection, Time now);
  void send_hello(Connection& connection, Time now, uint32_t echoed_age_us = 0);
  void on_unreachable(Connection& connection, int error, const char* cause, Time now);
  void send_welcome(const Connection& connection, unsigned path);
  Handshake handshake(PacketType type, unsigned path) const;
  int send(Handshake packet, const Address& to);
  void on_handshake(Bytes bytes, Time now);
  void on_hello(const Handshake& hello, const ContextAddress& from, const Address& locator,
                Time now);
  void on_welcome(const Handshake& welcome, const ContextAddress& from, const Address& locator,
                  Time now);
  void on_reply(const Handshake& reply, const Address& locator, Time now);
  void refuse(const Handshake& hello, const Address& locator, Handshake::Refusal reason);
  uint64_t cookie_for(const Handshake& hello, const Connection* incumbent, Time now) const;
  void establish(Connection& connection, const Handshake& theirs, const Address& locator, Time now);
  Connection* supersede(Connection& connection, const Handshake& theirs, Time now);

  const std::unique_ptr<Device> device_;
  RemoteReader* const reader_;
  DeviceState device_state_;
  TransportHost* host_ = nullptr;
  uint64_t polls_ = 0;
  Time next_timer_ = kNever;  // no later than the earliest
  Connection* last_found_ = nullptr;
  List<Connection, &Connection::send_hook> waiting_, ended_;
  List<Connection, &Connection::timer_hook> timed_;

  const ContextAddress name_;
  const std::vector<Address> contexts_;
  const Secret key_;
  const Secret cookie_key_ = Secret::random();
  const uint64_t incarnation_;
  const Time born_;
  const size_t inject_size_;
  bool leaving_ = false;
  std::unordered_map<uint64_t, Connection*> by_key_;
  std::unordered_map<ContextAddress, std::unique_ptr<Connection>, ContextAddress::Hash>
      connections_;
};

}  // namespace netshm::net
