#include "prov_efa_like/connections/connection.hpp"

namespace netshm::net {

// A burst is messages this close together with no poll between them. Its first leaves at once,
// so a lone message never waits.
constexpr Duration kBurstGap = 20us;
constexpr uint32_t kUnheldMessages = 1;

// Credit must cover what is in the network several times over: a payload may be charged twice its
// size, credit is renewed when half is spent, and the congestion window needs room to grow.
constexpr size_t kCreditOnShortPath = 512 * kKiB;
constexpr size_t kCreditPerByteInNetwork = 6;

Connection::Connection(Transport& owner, Schedule& schedule, DeviceState& device_state,
                       const ContextAddress& peer_name)
    : SidebandChannel(owner),
      name(peer_name),
      route{peer_name.address},
      stream(device_state, route),
      peer_token(peer_name.address.token()),
      schedule_(schedule),
      device_state_(device_state) {
  if (const RemoteReader* reader = device_state.device.remote_reader())
    eager_limit = reader->eager_limit();
}

size_t Connection::write(Bytes head, Bytes body, WriteOptions options) noexcept {
  return phase == Phase::established
             ? stream.write(head, body, options.zero_copy && body.size() > kLongestCopiedPayload)
             : 0;
}

bool Connection::write_short(uint64_t first, uint64_t second, uint64_t third, const void* payload,
                             bool awaited) noexcept {
  const std::array head{first, second, third};
  return write(bytes_of(head), bytes_at(payload, first >> 32), {.awaited = awaited}) > 0;
}

void Connection::flush(Flush when) noexcept {
  const bool may_hold = when != Flush::now;
  const bool more_follows = when == Flush::more_follows;
  const Time now = device_state_.device.now();
  const bool follows = std::exchange(burst_poll_, schedule_.polls()) == schedule_.polls() &&
                       now - flushed_at_ < kBurstGap;
  burst_length_ = follows ? burst_length_ + 1 : 1;
  flushed_at_ = now;
  // FI_MORE says where a burst begins and ends, so there is no need to guess.
  const bool told = may_hold && (std::exchange(told_of_more_, more_follows) || more_follows);
  const bool in_burst = told ? more_follows : burst_length_ > kUnheldMessages;
  if (may_hold && in_burst && stream.unsent() < stream.burst_size() / 2) {
    // The bytes leave with the next poll, or else by the progress thread.
    if (phase == Phase::established) schedule_.add_sender(*this);
    return schedule_.host().request_poll(true);
  }
  transmit(now);
  // The gap is the application's. If our own call counted, a slow one would prevent all bursts.
  if (may_hold) flushed_at_ = device_state_.device.now();
}

void Connection::transmit(Time now) noexcept {
  stream.transmit(now, backlog);
  data_frame = stream.backlog_limit() / 2;
  watch();
}

void Connection::abort(int code, const char* reason) noexcept { end(Fate::lost, code, reason); }

void Connection::end(Fate how, int code, const char* why) noexcept {
  if (phase == Phase::over) return;
  phase = Phase::over;
  resend_at = kNever;
  fate = how;
  error = code;
  cause = why;
  schedule_.add_ended(*this);
  schedule_.host().request_poll(false);
}

void Connection::end_superseded(uint64_t incarnation) noexcept {
  if (incarnation == peer_incarnation)
    return end(Fate::replaced, FI_ECONNABORTED, "it has given us up");
  end(Fate::replaced, FI_ECONNRESET, "it has restarted");
}

void Connection::probe_now(Time now) {
  stream.lead().probe(now);
  watch();
}

void Connection::ask_if_alive() const {
  const PacketHeader quote{.connection = outgoing_id};
  device_state_.device.ask_if_alive(route.remote, bytes_of(quote));
}

void Connection::probe() noexcept {
  if (phase != Phase::established) return;
  const Time now = device_state_.device.now();
  stream.keep_alive(now);
  if (stream.deadline() != kNever) watch();
}

size_t Connection::consume(Bytes bytes) {
  credit_window = kCreditOnShortPath + kCreditPerByteInNetwork * stream.incoming_in_network();
  return schedule_.host().received(*this, bytes);
}

void Connection::send_sideband(Bytes message) noexcept {
  if (phase == Phase::established) stream.lead().send_control(PacketType::sideband, message);
}

}  // namespace netshm::net
