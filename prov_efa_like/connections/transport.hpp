#pragma once

#include "prov_efa_like/connections/handshake.hpp"

namespace netshm::net {

/// One context's path over its NICs: it sorts packets to connections, and runs their timers.
///
/// Calls point down this list: NicTransport, Handshaker, ConnectionTable, Connection, Call, Lane
/// and Reachability, Schedule and RailSet, Stream, Multipath, Subflow, LinkTable, Device.
class NicTransport final : public Transport, LinkTable::Listener {
 public:
  /// `contexts` has the device address of each of the endpoint's contexts.
  NicTransport(std::vector<Rail> rails, const EndpointConfig& config, uint8_t context,
               std::vector<Address> contexts, const Settings& settings);

  void start(TransportHost& host) override;
  Channel* connect(const ContextAddress& peer, const char*& why_not) override;
  bool poll() override;
  WaitFds wait_fds() const override { return rails_.wait_fds(); }
  Time arm() override;
  void on_event(int fd) override;
  /// Sends the keepalives, and closes idle TCP links. deadline() omits these, or the engine would
  /// keep polling an idle NIC.
  Time on_timer(Time now) override;
  bool flushed() const override;
  bool say_goodbye() override;
  netshm_path_stats statistics() const override;
  std::vector<netshm_rail_stats> rail_statistics() const override;

  /// When a timer is due. Unlike arm(), this sends nothing ahead of its time.
  Time deadline() const;

 private:
  bool poll_rail(DeviceState& rail, Time& now);
  void on_datagrams(DeviceState& rail, const Arrival& arrival, Time now);
  bool poll_links(DeviceState& rail, bool has_datagrams, Time now);
  void on_link_packet(TcpLink& link, Bytes packet, Time now) noexcept override;
  void on_link_ended(const TcpLink& link, Time now) noexcept override;
  void on_icmp_error(const DeviceState& rail, const IcmpError& icmp, Time now);
  void resume_if_writable(DeviceState& rail);
  void transmit_waiting();
  [[gnu::noinline]] void run_timers(Time now);

  RailSet rails_;
  Device* const device_;  // the first rail's
  RemoteReader* const reader_;
  Schedule schedule_;
  NatTraversal traversal_;
  ConnectionTable connections_;
  Handshaker handshaker_;
  DeviceState* polled_rail_ = nullptr;  // whose links are being polled
  Time sweep_timer_ = kNever;           // as the host has been told
};

}  // namespace netshm::net
