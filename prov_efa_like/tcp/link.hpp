#pragma once

#include <vector>

#include "core/base/list.hpp"
#include "prov_efa_like/device/tcp_port.hpp"

namespace netshm::net {

/// A TCP connection to a peer's device. It carries the same packets as datagrams do, end to end.
/// One kind of packet is followed by a *run*: bare bytes of the stream, which the sender takes from
/// where they lie, and the receiver reads into their place.
///
/// A link promises nothing: it may end at any time, and what it has not delivered is then lost.
class TcpLink {
 public:
  /// The subflow that the link belongs to.
  class User {
   public:
    /// Where the next bytes of the run may be put, if anywhere.
    virtual MutableBytes landing_place() noexcept = 0;
    virtual void on_landed(size_t size, Time now) noexcept = 0;
    /// For the other bytes of a run.
    virtual void on_bytes(Bytes bytes, Time now) noexcept = 0;
    virtual void on_room() noexcept = 0;
    /// The link has ended, and has no user any more.
    virtual void on_ended(int error, Time now) noexcept = 0;

   protected:
    ~User() = default;
  };
  /// The table that owns the link.
  class Owner {
   public:
    /// Anybody may have sent it.
    virtual void on_packet(TcpLink& link, Bytes packet, Time now) noexcept = 0;
    virtual void on_closed(TcpLink& link) noexcept = 0;

   protected:
    ~Owner() = default;
  };

  TcpLink(std::unique_ptr<TcpSocket> socket, Owner& owner);

  bool is_open() const { return socket_ != nullptr; }
  /// Whether the peer's kernel has taken our call, which its process need not know yet.
  bool has_connected() const { return has_connected_; }
  /// It must be open.
  const TcpSocket& socket() const { return *socket_; }
  /// Resets it. Its user hears of that in the next poll.
  void close(int error = ECONNABORTED) noexcept;
  int error() const { return error_; }

  // Sending.

  /// Sends one packet, now or when there is room. It is dropped if too much is waiting.
  void send_packet(std::span<const iovec> parts) noexcept;
  bool has_room() const { return socket_ && !full_; }
  /// The first part is a packet, and the others are its run. Returns how many bytes of the run have
  /// left. There must be room.
  size_t begin_run(std::span<const iovec> parts) noexcept;
  /// The same for more of the run.
  size_t continue_run(std::span<const iovec> parts) noexcept;
  /// The bytes of the run that have yet to leave.
  size_t owed() const { return owed_; }
  void on_writable() noexcept;

  // Receiving.

  /// Reads what has come, and returns whether there was anything. `room` is scratch space.
  bool receive(MutableBytes room, Time now) noexcept;
  /// The packet in hand is followed by a run of this size. A bulk packet that its handler does not
  /// answer so ends the link, as nobody knows where the next packet starts.
  void expect_run(size_t size) {
    expected_ = size;
    is_in_step_ = true;
  }

  const Route route;
  User* user = nullptr;

 private:
  friend class LinkTable;

  size_t write(std::span<const iovec> parts, size_t size) noexcept;
  void keep(std::vector<std::byte>& queue, std::span<const iovec> parts, size_t skip) noexcept;
  void flush() noexcept;
  void parse(Bytes bytes, Time now);
  size_t take_packet(Bytes bytes, Time now);
  void deliver(Bytes packet, Time now);

  std::unique_ptr<TcpSocket> socket_;
  Owner& owner_;
  int error_ = 0;
  bool has_connected_ = false;
  bool full_ = false;
  bool is_in_step_ = true;
  size_t owed_ = 0;
  std::vector<std::byte> waiting_;    // packets that leave before anything else
  std::vector<std::byte> after_run_;  // those that wait for the end of the run
  size_t expected_ = 0;               // of the incoming run
  std::vector<std::byte> partial_;    // the start of an incoming packet

  // LinkTable's.
  Hook hook_;
  Time since_;
  uint8_t pool_ = 0;
  uint8_t idle_sweeps_ = 0;
  bool is_busy_ = false;  // since the table last looked for a link to evict
  bool is_vouched_for_ = false;
  bool is_kept_ = false;
  bool was_dialled_ = false;  // and has not become a member
};

}  // namespace netshm::net
