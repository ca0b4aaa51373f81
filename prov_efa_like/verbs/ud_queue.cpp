#include "prov_efa_like/verbs/ud_queue.hpp"

#include <numeric>

#include "core/cancellation.hpp"

namespace netshm::net::verbs {
namespace {

constexpr uint32_t kQueueKey = 0x4e53'5544;
constexpr size_t kMostReceiveSlots = 512;
constexpr size_t kFewestReceiveSlots = 16;
constexpr size_t kMostRoutes = 16384;
// A received datagram follows a routing header. After this gap, the datagram starts a cache line.
constexpr size_t kRoutingHeader = sizeof(ibv_grh);
constexpr size_t kSlotGap = kCacheLine - kRoutingHeader;

}  // namespace

UdQueue::UdQueue(const Port& port, ibv_pd* domain, const CompletionChannel& channel)
    : port_(port), slot_size_(kCacheLine + port.mtu()) {
  pin_slots(domain);
  sends_ = channel.make_queue(send_slots_);
  receives_ = channel.make_queue(receive_slots_);
  create_pair(domain);
  start();
}

void UdQueue::pin_slots(ibv_pd* domain) {
  const auto allowed = static_cast<size_t>(std::min(port_.limits.max_qp_wr, port_.limits.max_cqe));
  for (size_t slots = std::min(kMostReceiveSlots, allowed); slots >= kFewestReceiveSlots;
       slots /= 2) {
    receive_slots_ = slots;
    send_slots_ = slots / 4;
    memory_.emplace(domain, (receive_slots_ + send_slots_) * slot_size_, port_.numa_node);
    if (memory_->registered()) return;
    log::info("{} cannot register {} packet buffers", port_.domain, receive_slots_ + send_slots_);
  }
  fail(FI_ENOMEM, "{} cannot register its packet buffers: raise RLIMIT_MEMLOCK (ulimit -l)",
       port_.domain);
}

void UdQueue::create_pair(ibv_pd* domain) {
  // No query tells how much a device can send inline.
  for (const uint32_t inline_size : {256, 64, 0}) {
    ibv_qp_init_attr wanted{.send_cq = sends_.get(),
                            .recv_cq = receives_.get(),
                            .cap = {static_cast<uint32_t>(send_slots_),
                                    static_cast<uint32_t>(receive_slots_), 1, 1, inline_size},
                            .qp_type = IBV_QPT_UD};
    pair_.reset(ibv_create_qp(domain, &wanted));
    inline_limit_ = inline_size;
    if (pair_) break;
  }
  created(pair_.get(), "ibv_create_qp");
}

void UdQueue::start() {
  ibv_qp_attr attr{.qkey = kQueueKey, .port_num = port_.number};
  const auto enter = [&](ibv_qp_state state, int fields) {
    attr.qp_state = state;
    verify(ibv_modify_qp(pair_.get(), &attr, IBV_QP_STATE | fields), "ibv_modify_qp");
  };
  enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
  enter(IBV_QPS_RTR, 0);
  enter(IBV_QPS_RTS, IBV_QP_SQ_PSN);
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
  broken_ = !succeeds([this] {
    ibv_qp_attr attr{.qp_state = IBV_QPS_RESET};
    verify(ibv_modify_qp(pair_.get(), &attr, IBV_QP_STATE), "ibv_modify_qp");
    for (ibv_cq* queue : {sends_.get(), receives_.get()}) {
      for (ibv_wc flushed; ibv_poll_cq(queue, 1, &flushed) > 0;) continue;
    }
    start();
  });
}

UdQueue::Route& UdQueue::route_to(const UdAddress& peer) {
  const std::pair key(peer.gid, peer.lid);
  if (const auto known = routes_.find(key); known != routes_.end()) return known->second;
  if (routes_.size() >= kMostRoutes) {
    std::erase_if(routes_, [&](const auto& item) { return item.second.last_send <= completed_; });
  }
  ibv_ah_attr route = port_.route_to(peer);
  AddressHandle handle(created(ibv_create_ah(pair_->pd, &route), "ibv_create_ah"));
  return routes_.emplace(key, Route{std::move(handle)}).first->second;
}

void UdQueue::reap_sends() {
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
  if (!has_room() || stopped_) return EAGAIN;
  const auto peer = UdAddress::from(burst.to);
  // The first two numbers are the subnet's management, and the last is multicast.
  if (peer.queue_pair < 2 || peer.queue_pair == 0xff'ffff) return EHOSTUNREACH;
  Route* route = nullptr;
  if (!succeeds([&] { route = &route_to(peer); })) return EHOSTUNREACH;

  std::array<ibv_sge, kBatch> elements;
  std::array<ibv_send_wr, kBatch> requests;
  for (size_t i = 0, part = 0; i < count; ++i) {
    const uint64_t number = posted_ + i + 1;
    std::byte* start = slot(receive_slots_ + number % send_slots_);
    size_t size = 0;
    for (; part < burst.ends[i]; size += burst.parts[part++].iov_len) {
      const Bytes bytes = bytes_at(burst.parts[part].iov_base, burst.parts[part].iov_len);
      if (size + bytes.size() > port_.mtu()) return EMSGSIZE;  // it would vanish without a word
      copy_bytes(start + size, bytes);
    }
    elements[i] = memory_->element(start, size);
    ibv_send_wr& request = requests[i];
    request = {.wr_id = number,
               .next = i + 1 < count ? &requests[i + 1] : nullptr,
               .sg_list = &elements[i],
               .num_sge = 1,
               .opcode = IBV_WR_SEND};
    request.wr.ud = {route->handle.get(), peer.queue_pair, kQueueKey};
    if (size <= inline_limit_) request.send_flags |= IBV_SEND_INLINE;
    // One completion frees a quarter of the slots, and a burst needs at most half.
    if (number % (send_slots_ / 4) == 0) request.send_flags |= IBV_SEND_SIGNALED;
  }
  route->last_send = posted_ += count;
  ibv_send_wr* refused = nullptr;
  if (ibv_post_send(pair_.get(), requests.data(), &refused) != 0) stop_for("a send was refused");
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
    if (ibv_post_recv(pair_.get(), requests.data(), &refused) != 0)
      return stop_for("a receive was refused");
  }
}

/// The slots of earlier arrivals are free again by now.
void UdQueue::fetch() {
  if (stopped_ && !broken_) restart();
  if (stopped_) return;
  if (spent_.size() >= std::min(kBatch, receive_slots_ / 4)) refill();
  std::array<ibv_wc, kBatch> done;
  const int count = ibv_poll_cq(receives_.get(), done.size(), done.data());
  if (count < 0) stop_for("its completions cannot be read");
  for (int i = 0; i < count; ++i) {
    if (done[i].status != IBV_WC_SUCCESS) return stop_for(ibv_wc_status_str(done[i].status));
    spent_.push_back(static_cast<uint32_t>(done[i].wr_id));
    if (done[i].byte_len <= kRoutingHeader) continue;
    arrivals_[fetched_++].bytes = {slot(done[i].wr_id) + kCacheLine,
                                   done[i].byte_len - kRoutingHeader};
  }
}

std::span<const Arrival> UdQueue::receive() {
  if (fetched_ == 0) fetch();
  return {arrivals_.data(), std::exchange(fetched_, 0)};
}

bool UdQueue::arm() {
  ibv_req_notify_cq(receives_.get(), 0);
  reap_sends();
  // What completed before the request raises no event.
  if (fetched_ == 0) fetch();
  return fetched_ == 0 && (!stopped_ || broken_);
}

}  // namespace netshm::net::verbs
