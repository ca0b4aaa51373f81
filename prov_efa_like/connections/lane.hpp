// A subflow's use of TCP. It has a link for one of two reasons.
//
// Bulk. BulkPolicy finds that long bursts would be faster on it. Datagrams go on carrying short
// messages and acknowledgements, and all else until the peer has answered our join. So nothing
// waits for a link, and one that stalls is closed.
//
// A tunnel. The peer does not answer datagrams, but does answer a join. All packets then take the
// link, which is made again whenever it ends. While the tunnel is in use, a datagram tests each
// second whether they pass again.
#pragma once

#include "prov_efa_like/reliable/subflow.hpp"
#include "prov_efa_like/tcp/bulk_policy.hpp"

namespace netshm::net {

class Lane final : TcpLink::User, Tunnel {
 public:
  /// The connection.
  class Host : public StreamReceiver::Consumer {
   public:
    /// As in TransportHost.
    virtual MutableBytes landing_place() = 0;
    virtual void landed(size_t size) = 0;
    /// Bytes have come, and an acknowledgement may be due.
    virtual void on_bulk_received() = 0;
    /// There is room, or there are bytes to send again.
    virtual void on_lane_ready() = 0;
    virtual void on_tunnel_opened(const Subflow& flow, Time now) = 0;
    /// The link of a tunnel has ended, and had carried data.
    virtual void on_busy_tunnel_ended(Time now) = 0;
    /// Nothing listens at the peer's TCP port.
    virtual void on_tcp_refused(bool tunnels, Time now) = 0;

   protected:
    ~Host() = default;
  };

  /// A peer behind a NAT cannot be dialled, and must be asked to call.
  Lane(Host& host, Subflow& flow, StreamBytes& stream, bool may_dial);
  Lane(const Lane&) = delete;
  ~Lane();

  /// Datagrams do not seem to reach the peer. May be called as often as that is found.
  void ask_for_tunnel(Time now);
  /// The handshake has come over this link.
  void tunnel_over(TcpLink& link, Time now);
  /// For packets beside the subflow's own. Null if there is none now.
  TcpLink* open_link() const { return sender_.link; }

  void after_transmit(Time now);
  /// For a packet that is_about_tcp(). `link` is null if it came in a datagram.
  void on_packet(const PacketHeader& head, TcpLink* link, Time now);
  void on_bulk(const PacketHeader& head, Bytes payload, TcpLink& link, Time now);
  /// The peer has answered a probe that left at `sent`.
  void on_probe_reply(Time sent, Time now);

 private:
  MutableBytes landing_place() noexcept override;
  void on_landed(size_t size, Time now) noexcept override;
  void on_bytes(Bytes bytes, Time now) noexcept override;
  void on_room() noexcept override;
  void on_ended(int error, Time now) noexcept override;
  TcpLink* link() noexcept override;

  bool attach(TcpLink& link);
  void detach();
  void drop_needless_run();
  void join(uint64_t flags, Time now);
  void on_join(uint64_t flags, TcpLink& link, Time now);
  void send(PacketType type, uint64_t offset, TcpLink* link);
  void open_tunnel(Time now);
  void test_datagrams(Time now);
  void on_received(size_t size, Time now);

  Host& host_;
  Subflow& flow_;
  StreamBytes& stream_;
  LinkTable& table_;
  LinkSender sender_;
  BulkPolicy policy_;
  const bool may_dial_;
  bool is_answered_ = false;  // the peer has sent a join on the link
  bool wants_bulk_ = false;
  uint8_t vain_dials_ = 0;
  Time dial_at_;            // at the earliest
  Time asked_at_ = kNever;  // for a tunnel
  Time test_at_;
  uint64_t traffic_at_end_ = 0;  // of the last link: the bytes of both streams so far

  // The last bulk packet, and the stream positions of the next byte and the end of its run.
  PacketHeader incoming_{};
  Range run_{};

  // The stream has stood at this position since a probe was answered.
  uint64_t stalled_at_ = 0;
  Time stalled_since_ = kNever;
};

}  // namespace netshm::net
