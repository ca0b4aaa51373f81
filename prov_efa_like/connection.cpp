#include "prov_efa_like/connection.hpp"

#include "prov_efa_like/transport.hpp"

namespace netshm::net {

// A burst is messages this close together with no poll between them. Its first leaves at once,
// so a lone message never waits.
constexpr Duration kBurstGap = 20us;
constexpr uint32_t kUnheldMessages = 1;

Connection::Connection(NicTransport& transport, DeviceState& device_state,
                       const ContextAddress& peer_name)
    : NoteChannel(transport.stats, false),
      name(peer_name),
      device_address(peer_name.address),
      stream(device_state, device_address),
      transport_(transport),
      device_state_(device_state) {
  if (const RemoteReader* reader = device_state.device.remote_reader())
    eager_limit = reader->eager_limit();
}

size_t Connection::write(Bytes head, Bytes body, bool lend) noexcept {
  return phase == Phase::established ? stream.write(head, body, lend && body.size() > kShortestLoan)
                                     : 0;
}

bool Connection::write_whole(uint64_t opening, uint64_t tag, uint64_t data,
                             const void* payload) noexcept {
  return write(bytes_of(std::array{opening, tag, data}), bytes_at(payload, opening >> 32), false) >
         0;
}

void Connection::push(bool may_hold) noexcept {
  const Time now = device_state_.device.now();
  const bool follows = std::exchange(burst_poll_, transport_.polls()) == transport_.polls() &&
                       now - pushed_at_ < kBurstGap;
  burst_length_ = follows ? burst_length_ + 1 : 1;
  pushed_at_ = now;
  if (may_hold && burst_length_ > kUnheldMessages && stream.unsent() < stream.burst_size() / 2) {
    return transport_.hold(*this);
  }
  transmit(now);
}

void Connection::transmit(Time now) noexcept {
  stream.transmit(now, credit <= 0 && !requests.empty());
  transport_.watch(*this, now);
}

void Connection::abort(int code, const char* reason) noexcept {
  transport_.end(*this, Engine::Fate::lost, code, reason);
}

void Connection::probe() noexcept {
  if (phase != Phase::established) return;
  const Time now = device_state_.device.now();
  stream.keep_alive(now);
  if (stream.deadline() != kNever) transport_.watch(*this, now);
}

size_t Connection::consume(Bytes bytes) {
  return transport_.engine().receiver.consume(*this, bytes);
}

size_t Connection::expose(Outbound& offer, MutableBytes descriptor) noexcept {
  RemoteReader* reader = device_state_.device.remote_reader();
  return reader ? reader->expose(*this, offer, descriptor) : 0;
}

bool Connection::pull(Inbound& sink) noexcept {
  RemoteReader* reader = device_state_.device.remote_reader();
  if (!reader || !reader->pull(*this, sink)) return false;
  transport_.engine().wake_nic();
  return true;
}

void Connection::withdraw(Outbound& offer) noexcept {
  device_state_.device.remote_reader()->withdraw(offer);
}
void Connection::abandon(Inbound& sink) noexcept {
  device_state_.device.remote_reader()->abandon(sink);
}

void Connection::send_note(Bytes note) noexcept {
  if (phase == Phase::established) stream.send_control(PacketType::note, note);
}

}  // namespace netshm::net
