#pragma once

#include <memory>
#include <vector>

#include "prov_efa_like/device/device.hpp"
#include "prov_efa_like/reliable/flight.hpp"
#include "prov_efa_like/reliable/grants.hpp"
#include "prov_efa_like/reliable/packet.hpp"
#include "prov_efa_like/reliable/retry_pacer.hpp"
#include "prov_efa_like/reliable/send_buffer.hpp"

namespace netshm::net {

class LinkTable;

/// All that a stream needs only while bytes are unacknowledged. An idle one gives it back.
struct Unacknowledged {
  explicit Unacknowledged(BufferPool& pool) : bytes(pool) {}

  SendBuffer bytes;
  Flight packets;  // of the first subflow
  Time since;      // no byte was written earlier
};

/// What the connections of one device share. Streams keep their bytes with the first rail.
class DeviceState {
 public:
  static constexpr size_t kMostDatagrams = 64;  // of a burst
  static constexpr size_t kMostParts = 512;

  DeviceState(Device& own_device, Duration timeout)
      : device(own_device),
        grants(device.traits().receive_window),
        peer_timeout(timeout),
        retries(timeout) {
    idle_.reserve(kMostIdle);
  }

  std::unique_ptr<Unacknowledged> take_unacknowledged() {
    if (idle_.empty()) return std::make_unique<Unacknowledged>(copies);
    auto state = std::move(idle_.back());
    idle_.pop_back();
    return state;
  }
  void give_back(std::unique_ptr<Unacknowledged> state) {
    NETSHM_ASSERT(state->bytes.empty());
    state->packets.forget();
    if (idle_.size() < kMostIdle) idle_.push_back(std::move(state));
  }

  /// One datagram that belongs to no connection. A connection's own go through its PacketWriter.
  int send(const Route& route, unsigned path, Bytes datagram, bool to_silent = false) {
    const iovec part{const_cast<std::byte*>(datagram.data()), datagram.size()};
    const uint16_t end = 1;
    return device.send({route.remote,
                        path % device.traits().paths,
                        datagram.size(),
                        {&part, 1},
                        {&end, 1},
                        route.local,
                        to_silent});
  }

  Device& device;
  LinkTable* links = nullptr;  // if it has TCP
  ReceiverGrants grants;
  const Duration peer_timeout;  // zero for never
  RetryPacer retries;
  // It keeps the blocks of a whole window of early sends, or each window would fault their pages in
  // again. A block can be twice as long as its bytes.
  BufferPool copies{2 * kMostBytesHeldByPaths};
  BufferPool early_bytes;
  uint64_t retransmissions = 0;
  uint64_t sent_bytes = 0;  // these two count payload, and repeated payload too
  uint64_t received_bytes = 0;
  uint64_t failovers = 0;  // how often a connection has left this device
  bool full = false;       // a sender waits for Device::writable()

  // Where a burst is put together.
  std::array<PacketHeader, kMostDatagrams> headers;  // of packets without a gap for theirs
  std::array<uint16_t, kMostDatagrams> payloads;
  std::array<uint16_t, kMostDatagrams> ends;
  std::array<iovec, kMostParts> parts;

 private:
  static constexpr size_t kMostIdle = 32;
  std::vector<std::unique_ptr<Unacknowledged>> idle_;
};

}  // namespace netshm::net
