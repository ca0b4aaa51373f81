#pragma once

#include <deque>

#include "prov_efa_like/device/device.hpp"
#include "prov_efa_like/verbs/address_handles.hpp"

namespace netshm::net::verbs {

/// A UD queue pair with its packet buffers, which are registered once: a slot for each work
/// request. A failed request stops the queue pair, and a worker then resets it. The queue pair
/// keeps its number, and the datagrams that it held count as lost.
class UdQueue {
 public:
  explicit UdQueue(const Attachment& attachment);

  uint32_t number() const { return pair_->get()->qp_num; }
  size_t longest_burst() const { return std::min(kBatch, send_slots_ / 2); }
  size_t receive_slots() const { return receive_slots_; }
  /// Whether the queue pair has stopped and could not be reset.
  bool broken() const { return broken_; }

  // As in Device.
  int send(const Burst& burst) noexcept;
  std::span<const Arrival> receive();
  bool arm();

  /// Frees the slots of finished sends, and notices failed ones.
  void reap_sends();
  /// The peer's IP address, or ours, may have moved to another MAC address. This renews our handle
  /// for the peer, and sends a datagram of just our GID, which makes the peer renew its handle.
  void on_silence(const Address& peer) noexcept;

 private:
  static constexpr size_t kBatch = 32;

  /// A datagram that waits for its address handle.
  struct Held {
    Address to;
    std::vector<std::byte> bytes;
    Time since;
  };

  void pin_slots();
  void create_pair();
  void start();
  void restart();
  void stop_for(const char* cause);
  int send_one(const Address& to, Bytes datagram) noexcept;
  int post(const Burst& burst, uint32_t queue_pair, const SharedHandle& handle);
  void hold(const Burst& burst);
  void release_held();
  void refill();
  void fetch();
  std::byte* slot(size_t index) const { return memory_->data() + index * slot_size_; }

  const Attachment& attachment_;
  const Port& port_;
  const size_t slot_size_;
  size_t receive_slots_ = 0;  // in memory_, these precede the send slots
  size_t send_slots_ = 0;
  size_t inline_limit_ = 0;
  std::optional<PinnedMemory> memory_;
  AddressHandles handles_;
  std::vector<SharedHandle> handles_in_use_;  // kept alive, by the last slot of each burst
  std::deque<Held> held_;
  Completions sends_;
  Completions receives_;
  std::shared_ptr<QueuePair> pair_;
  Pending<bool> reset_;
  uint16_t partition_index_;
  uint64_t rings_ = 0;  // of the doorbell, as far as we have heard them

  uint64_t posted_ = 0;  // sends are numbered from 1
  uint64_t completed_ = 0;
  bool stopped_ = false;
  bool broken_ = false;
  bool more_waiting_ = false;    // the last fetch took a full batch
  std::vector<uint32_t> spent_;  // receive slots that are not posted
  size_t fetched_ = 0;           // arrivals that receive() has not yet returned
  std::array<Arrival, kBatch> arrivals_;
};

}  // namespace netshm::net::verbs
