#pragma once

#include <map>

#include "prov_efa_like/device/device.hpp"
#include "prov_efa_like/verbs/ports.hpp"

namespace netshm::net::verbs {

/// A UD queue pair with its packet buffers, which are registered once: a slot for each work
/// request. A failed request stops a queue pair, so it is then reset. It keeps its number, and what
/// it held counts as lost.
class UdQueue {
 public:
  UdQueue(const Port& port, ibv_pd* domain, const CompletionChannel& channel);

  uint32_t number() const { return pair_->qp_num; }
  size_t longest_burst() const { return std::min(kBatch, send_slots_ / 2); }
  size_t receive_slots() const { return receive_slots_; }
  /// Whether it has stopped and could not be reset.
  bool broken() const { return broken_; }

  // As in Device.
  int send(const Burst& burst) noexcept;
  std::span<const Arrival> receive();
  bool arm();

  /// Frees the slots of finished sends, and notices failed ones.
  void reap_sends();

 private:
  static constexpr size_t kBatch = 32;

  struct Route {
    AddressHandle handle;
    uint64_t last_send = 0;  // the handle must outlive it
  };

  void pin_slots(ibv_pd* domain);
  void create_pair(ibv_pd* domain);
  void start();
  void restart();
  void stop_for(const char* cause);
  Route& route_to(const UdAddress& peer);
  void refill();
  void fetch();
  std::byte* slot(size_t index) const { return memory_->data() + index * slot_size_; }

  const Port& port_;
  const size_t slot_size_;
  size_t receive_slots_ = 0;  // they come first
  size_t send_slots_ = 0;
  size_t inline_limit_ = 0;
  std::optional<PinnedMemory> memory_;
  std::map<std::pair<Gid, uint16_t>, Route> routes_;  // by GID and LID
  Completions sends_;
  Completions receives_;
  QueuePair pair_;

  uint64_t posted_ = 0;  // sends are numbered from 1
  uint64_t completed_ = 0;
  bool stopped_ = false;
  bool broken_ = false;
  std::vector<uint32_t> spent_;  // receive slots that are not posted
  size_t fetched_ = 0;           // arrivals that receive() has not yet returned
  std::array<Arrival, kBatch> arrivals_;
};

}  // namespace netshm::net::verbs
