#pragma once

#include "prov_efa_like/reliable/subflow_sender.hpp"
#include "prov_efa_like/tcp/link_table.hpp"

namespace netshm::net {

/// The outgoing half of a subflow on its TCP link. The kernel paces and repairs, so this only hands
/// it runs of the stream, and remembers what is to be sent again if the link ends.
class LinkSender {
 public:
  LinkSender(DeviceState& rail, StreamSender& stream) : rail_(rail), stream_(stream) {}

  /// Whether bytes that have taken the link are unacknowledged.
  bool busy() const { return sent_.end > stream_.acked(); }
  /// Bytes that count as sent, and that the kernel has yet to take.
  size_t owed() const { return link ? link->owed() : 0; }
  size_t in_flight() const { return busy() && link->is_open() ? link->socket().in_flight() : 0; }
  /// Whether the link is the way for so many new bytes.
  bool takes(size_t size) const { return takes_bulk && rail_.links->costs.chooses_tcp(size); }

  /// Sizes the window and the backlog by what the kernel has found.
  void adapt_to(const TcpSocket::Condition& condition);
  /// Whether the network has lately been the limit.
  bool fills_link() const { return allowance_ < kLargestAllowance; }
  /// As in Subflow.
  size_t backlog_limit() const { return allowance_ * 3 / 10; }
  /// About what the path holds.
  size_t in_network() const { return in_network_; }

  /// Goes on with a run that the link had no room for.
  void finish_run() noexcept;
  /// Sends what the link and the window allow: the lost bytes of `flight`, and then new ones. The
  /// packets are like `head`. Returns how many bytes that was.
  size_t transmit(PacketWriter& writer, PacketHeader head, Flight& flight,
                  SubflowSender::Turn turn) noexcept;
  /// The link has ended, or is given up. Returns a range that covers all that it has not delivered.
  Range take_undelivered();

  TcpLink* link = nullptr;
  bool takes_bulk = false;       // the peer has answered on the link, and we want to use it
  size_t bulk_in_datagrams = 0;  // a count of the bytes that TCP would have carried sooner

 private:
  // The kernel would take many times more from us while the peer is slow. Those bytes would leave
  // the caches, and a later message would wait behind them.
  static constexpr size_t kLargestAllowance = 3 * kMiB;

  bool has_window(bool striped) const;
  size_t send(PacketWriter& writer, PacketHeader head, Range bytes, uint8_t last_flags);
  std::span<iovec> parts_of(Range& bytes, size_t before) const;

  DeviceState& rail_;
  StreamSender& stream_;
  size_t allowance_ = kLargestAllowance;  // for bytes that wait in queues
  size_t in_network_ = 0;
  Range sent_{};  // datagrams and other rails may have carried bytes in between
  uint64_t run_end_ = 0;
};

}  // namespace netshm::net
