#include "prov_efa_like/reliable/stream.hpp"

namespace netshm::net {

void Stream::establish(uint64_t id, const Subflow::Terms& terms, Time now) {
  multipath_.reset();
  bytes_.id = id;
  bytes_.striped = false;
  bytes_.outgoing.establish(first_offset(id));
  bytes_.incoming = {};
  bytes_.awaited = 0;
  first_.establish(terms, now);
  first_.set_lead(true);
}

void Stream::add_subflows(std::span<const RailPair> pairs, size_t handshake_size, Time now) {
  if (pairs.empty()) return;
  const size_t bare_size = sizeof(PacketHeader) + PacketCipher::kTrailer;
  multipath_ = std::make_unique<Multipath>(bytes_, first_, pairs, handshake_size / bare_size, now);
  bytes_.striped = true;
}

size_t Stream::incoming_in_network() const {
  if (!multipath_) return first_.incoming_in_network();
  size_t sum = 0;
  multipath_->for_each([&](const Subflow& each, auto) { sum += each.incoming_in_network(); });
  return std::min(sum, 2 * kStreamWindow);
}

void Stream::keep_alive(Time now) {
  const Liveness& liveness = lead().liveness();
  if (liveness.probe_due() == kNever && !liveness.heard_lately(now)) lead().probe(now);
  if (multipath_) multipath_->retry(now);
}

Time Stream::heard_at() {
  Time last;
  for_each_subflow([&](Subflow& each, auto) { last = std::max(last, each.liveness().heard_at()); });
  return last;
}

void Stream::on_writable() {
  bytes_.outgoing.waits_for_room = false;
  for_each_subflow([](Subflow& each, auto) { each.on_writable(); });
}

void Stream::flush_acks() {
  for_each_subflow([](Subflow& each, auto) { each.flush_ack(); });
}

Stream::Health Stream::on_timer(Time now, Consumer& consumer) {
  StreamReceiver& incoming = bytes_.incoming;
  if (now >= incoming.retry_due() && incoming.retry(consumer, now)) lead().ack_at_once();
  if (multipath_) return multipath_->on_timer(now);
  if (first_.may_resume(now)) transmit(first_.rail.device.now());
  return first_.on_timer(now);
}

}  // namespace netshm::net
