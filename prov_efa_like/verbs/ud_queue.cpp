#include "prov_efa_like/verbs/ud_queue.hpp"

#include <numeric>

#include "core/os/cancellation.hpp"

namespace netshm::net::verbs {
namespace {

constexpr uint32_t kQueueKey = 0x4e53'5544;
constexpr size_t kMostReceiveSlots = 512;
constexpr size_t kFewestReceiveSlots = 16;
constexpr size_t kMostHeld = 256;
// A datagram held for longer has been retransmitted, and would only spoil the measured round trip.
constexpr Duration kLongestHold = 20ms;
// A received datagram follows a routing header. After this gap, the datagram starts a cache line.
constexpr size_t kRoutingHeader = sizeof(ibv_grh);
constexpr size_t kSlotGap = kCacheLine - kRoutingHeader;

void make_ready(const QueuePair& pair, uint8_t port, uint16_t partition_index) {
  pair.enter(IBV_QPS_INIT, {.qkey = kQueueKey, .pkey_index = partition_index, .port_num = port},
             IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
  pair.enter(IBV_QPS_RTR);
  pair.enter(IBV_QPS_RTS, {}, IBV_QP_SQ_PSN);
}

}  // namespace

UdQueue::UdQueue(const Attachment& attachment)
    : attachment_(attachment),
      port_(attachment.port()),
      slot_size_(kCacheLine + port_.mtu()),
      handles_(attachment),
      partition_index_(attachment.adapter.state().partition_index) {
  pin_slots();
  handles_in_use_.resize(send_slots_);
  sends_ = attachment.channel->make_queue(send_slots_);
  receives_ = attachment.channel->make_queue(receive_slots_);
  create_pair();
  make_ready(*pair_, port_.number, partition_index_);
  start();
}

void UdQueue::pin_slots() {
  const auto allowed = static_cast<size_t>(std::min(port_.limits.max_qp_wr, port_.limits.max_cqe));
  for (size_t slots = std::min(kMostReceiveSlots, allowed); slots >= kFewestReceiveSlots;
       slots /= 2) {
    receive_slots_ = slots;
    send_slots_ = slots / 4;
    memory_.emplace(attachment_.adapter.domain(), (receive_slots_ + send_slots_) * slot_size_,
                    port_.numa_node);
    if (memory_->registered()) return;
    log::info("{} cannot register {} packet buffers", port_.domain, receive_slots_ + send_slots_);
  }
  fail(FI_ENOMEM, "{} cannot register its packet buffers: raise RLIMIT_MEMLOCK (ulimit -l)",
       port_.domain);
}

void UdQueue::create_pair() {
  // No query tells how much a device can send inline.
  for (const uint32_t inline_size : {256, 64, 0}) {
    const ibv_qp_init_attr wanted{.cap = {static_cast<uint32_t>(send_slots_),
                                          static_cast<uint32_t>(receive_slots_), 1, 1, inline_size},
                                  .qp_type = IBV_QPT_UD};
    pair_ = std::make_shared<QueuePair>(attachment_.adapter.domain(), sends_, receives_, wanted);
    inline_limit_ = inline_size;
    if (pair_->get()) break;
  }
  created(pair_->get(), "ibv_create_qp");
}

void UdQueue::start() {
  stopped_ = false;
  completed_ = posted_;
  spent_.resize(receive_slots_);
  std::iota(spent_.begin(), spent_.end(), 0);
  refill();
}

void UdQueue::stop_for(const char* cause) {
  if (!std::exchange(stopped_, true)) log::info("{} resets a queue pair: {}", port_.domain, cause);
}

void UdQueue::restart() {
  if (!reset_) {
    partition_index_ = attachment_.adapter.state().partition_index;
    const auto reset = [pair = pair_, port = port_.number, partition = partition_index_] {
      pair->enter(IBV_QPS_RESET);
      make_ready(*pair, port, partition);
      return true;
    };
    broken_ = !succeeds(
        [&] { reset_ = attachment_.adapter.resolver().start(attachment_.doorbell, reset); });
  } else if (reset_->known()) {
    broken_ = std::exchange(reset_, nullptr)->error != 0;
    for (ibv_cq* queue : {sends_.get(), receives_.get()}) {
      for (ibv_wc flushed; ibv_poll_cq(queue, 1, &flushed) > 0;) continue;
    }
    if (!broken_) start();
  }
}

void UdQueue::reap_sends() {
  if (stopped_) return;
  std::array<ibv_wc, 8> done;
  const int count = ibv_poll_cq(sends_.get(), done.size(), done.data());
  if (count < 0) stop_for("its completions cannot be read");
  for (int i = 0; i < count; ++i) {
    if (done[i].status != IBV_WC_SUCCESS) return stop_for(ibv_wc_status_str(done[i].status));
    completed_ = done[i].wr_id;
  }
}

int UdQueue::send(const Burst& burst) noexcept {
  const NoCancellation guard;
  const size_t count = burst.ends.size();
  const auto has_room = [&] { return posted_ + count <= completed_ + send_slots_; };
  if (!has_room()) reap_sends();
  if (!has_room() || stopped_) return ENOBUFS;
  const auto peer = UdAddress::from(burst.to);
  // Queue pairs 0 and 1 are for the subnet's management, and 0xffffff is for multicast.
  if (peer.queue_pair < 2 || peer.queue_pair == 0xff'ffff) return EHOSTUNREACH;
  const PortState state = attachment_.adapter.state();
  if (!state.usable) return ENETDOWN;
  int error = ENOMEM;
  succeeds([&] {
    const AddressHandles::Entry& entry = handles_.find(peer, state);
    if (entry.handle) {
      error = post(burst, peer.queue_pair, entry.handle);
    } else if (entry.is_unreachable()) {
      error = EHOSTUNREACH;
    } else {
      hold(burst);
      error = 0;
    }
  });
  return error;
}

int UdQueue::send_one(const Address& to, Bytes datagram) noexcept {
  const iovec part{const_cast<std::byte*>(datagram.data()), datagram.size()};
  const uint16_t end = 1;
  return send({to, 0, datagram.size(), {&part, 1}, {&end, 1}});
}

/// Keeps a lone datagram until its address handle is ready, so that a first hello need not wait for
/// its retransmission. A burst of several datagrams is dropped.
void UdQueue::hold(const Burst& burst) {
  if (burst.ends.size() > 1) return;
  if (held_.size() == kMostHeld) held_.pop_front();
  Held held{burst.to, {}, Clock::now()};
  for (const iovec& part : burst.parts.first(burst.ends[0])) {
    const Bytes bytes = bytes_at(part.iov_base, part.iov_len);
    held.bytes.insert(held.bytes.end(), bytes.begin(), bytes.end());
  }
  held_.push_back(std::move(held));
}

void UdQueue::release_held() {
  const Time now = Clock::now();
  for (size_t left = held_.size(); left > 0; --left) {
    Held held = std::move(held_.front());
    held_.pop_front();
    if (now - held.since > kLongestHold) continue;
    if (handles_.has(UdAddress::from(held.to))) {
      send_one(held.to, held.bytes);
    } else {
      succeeds([&] { held_.push_back(std::move(held)); });
    }
  }
}

void UdQueue::on_silence(const Address& peer) noexcept {
  if (port_.is_roce() && handles_.renew(UdAddress::from(peer)))
    send_one(peer, bytes_of(port_.address.gid));
}

int UdQueue::post(const Burst& burst, uint32_t queue_pair, const SharedHandle& handle) {
  const size_t count = burst.ends.size();
  std::array<ibv_sge, kBatch> elements;
  std::array<ibv_send_wr, kBatch> requests;
  for (size_t i = 0, part = 0; i < count; ++i) {
    const uint64_t number = posted_ + i + 1;
    std::byte* start = slot(receive_slots_ + number % send_slots_);
    size_t size = 0;
    for (; part < burst.ends[i]; size += burst.parts[part++].iov_len) {
      const Bytes bytes = bytes_at(burst.parts[part].iov_base, burst.parts[part].iov_len);
      if (size + bytes.size() > port_.mtu()) return EMSGSIZE;  // the device would drop it silently
      copy_bytes(start + size, bytes);
    }
    elements[i] = memory_->element(start, size);
    ibv_send_wr& request = requests[i];
    request = {.wr_id = number,
               .next = i + 1 < count ? &requests[i + 1] : nullptr,
               .sg_list = &elements[i],
               .num_sge = 1,
               .opcode = IBV_WR_SEND};
    request.wr.ud = {handle->get(), queue_pair, kQueueKey};
    if (size <= inline_limit_) request.send_flags |= IBV_SEND_INLINE;
    // Four sends in each round of the slots ask for a completion, which frees all slots before
    // them. A burst needs at most half of the slots, so it never waits for an unsignalled send.
    if (number % (send_slots_ / 4) == 0) request.send_flags |= IBV_SEND_SIGNALED;
  }
  posted_ += count;
  handles_in_use_[posted_ % send_slots_] = handle;
  ibv_send_wr* refused = nullptr;
  if (ibv_post_send(pair_->get(), requests.data(), &refused) != 0) stop_for("a send was refused");
  return 0;
}

void UdQueue::refill() {
  std::array<ibv_sge, kBatch> elements;
  std::array<ibv_recv_wr, kBatch> requests;
  while (!spent_.empty()) {
    const size_t count = std::min(kBatch, spent_.size());
    for (size_t i = 0; i < count; ++i, spent_.pop_back()) {
      elements[i] = memory_->element(slot(spent_.back()) + kSlotGap, slot_size_ - kSlotGap);
      requests[i] = {spent_.back(), i + 1 < count ? &requests[i + 1] : nullptr, &elements[i], 1};
    }
    ibv_recv_wr* refused = nullptr;
    if (ibv_post_recv(pair_->get(), requests.data(), &refused) != 0)
      return stop_for("a receive was refused");
  }
}

/// May post the slots of earlier arrivals again, so their bytes must have been consumed.
void UdQueue::fetch() {
  more_waiting_ = false;
  if (attachment_.adapter.state().partition_index != partition_index_)
    stop_for("its partition has moved");
  if (stopped_ && !broken_) restart();
  if (stopped_) return;
  if (attachment_.doorbell->take(rings_) && !held_.empty()) release_held();
  if (spent_.size() >= std::min(kBatch, receive_slots_ / 4)) refill();
  std::array<ibv_wc, kBatch> done;
  const int count = ibv_poll_cq(receives_.get(), done.size(), done.data());
  more_waiting_ = count == kBatch;
  if (count < 0) stop_for("its completions cannot be read");
  for (int i = 0; i < count; ++i) {
    if (done[i].status != IBV_WC_SUCCESS) return stop_for(ibv_wc_status_str(done[i].status));
    spent_.push_back(static_cast<uint32_t>(done[i].wr_id));
    if (done[i].byte_len <= kRoutingHeader) continue;
    const Bytes datagram(slot(done[i].wr_id) + kCacheLine, done[i].byte_len - kRoutingHeader);
    if (datagram.size() == sizeof(Gid)) [[unlikely]] {  // from the peer's on_silence()
      handles_.renew({.gid = load<Gid>(datagram.data())});
    } else {
      arrivals_[fetched_++].bytes = datagram;
    }
  }
}

std::span<const Arrival> UdQueue::receive() {
  if (fetched_ == 0) fetch();
  return {arrivals_.data(), std::exchange(fetched_, 0)};
}

bool UdQueue::arm() {
  ibv_req_notify_cq(receives_.get(), 0);
  reap_sends();
  // A receive that completed before ibv_req_notify_cq raises no event, so poll once more.
  if (fetched_ == 0) fetch();
  return fetched_ == 0 && !more_waiting_ && (!stopped_ || reset_ || broken_);
}

}  // namespace netshm::net::verbs
