#include "prov_efa_like/tcp/link.hpp"

#include "core/base/io_list.hpp"
#include "core/base/log.hpp"
#include "prov_efa_like/reliable/packet.hpp"

namespace netshm::net {
namespace {

constexpr size_t kMostWaitingBytes = 72 * kKiB;  // the longest packet, and some short ones
constexpr int kMostReadsInPoll = 4;
// A read of unknown bytes takes this much. To copy more of a payload than that costs more than to
// read it into its place with a second call.
constexpr size_t kFirstRead = 20 * kKiB;
constexpr size_t kShortestLanding = 4 * kKiB;
constexpr size_t kReadBehindLanding = 512;  // for a packet and the head of the next frame

/// Of the packet that starts with `bytes`, or of its prefix while that is not whole.
size_t wanted_size(Bytes bytes) {
  return bytes.size() < sizeof(PacketPrefix) ? sizeof(PacketPrefix)
                                             : load<PacketPrefix>(bytes.data()).size;
}

}  // namespace

TcpLink::TcpLink(std::unique_ptr<TcpSocket> socket, Owner& owner)
    : route(socket->route), socket_(std::move(socket)), owner_(owner) {}

void TcpLink::close(int error) noexcept {
  if (!socket_) return;
  socket_.reset();
  error_ = error;
  owner_.on_closed(*this);
}

// Sending.

/// `size` is that of all parts. Returns how much of it has left.
size_t TcpLink::write(std::span<const iovec> parts, size_t size) noexcept {
  if (!has_room()) return 0;
  const ssize_t sent = socket_->send(parts);
  if (sent < 0) {
    close(static_cast<int>(-sent));
    return 0;
  }
  idle_sweeps_ = 0;
  is_busy_ = true;
  has_connected_ |= sent > 0;
  full_ = static_cast<size_t>(sent) < size;
  if (full_ && !socket_->watch(*this, true)) close(ENOMEM);
  return sent;
}

void TcpLink::keep(std::vector<std::byte>& queue, std::span<const iovec> parts,
                   size_t skip) noexcept {
  const bool kept = succeeds([&] {
    for (const iovec& part : parts) {
      const Bytes bytes = bytes_at(part.iov_base, part.iov_len);
      const size_t skipped = std::min(skip, bytes.size());
      skip -= skipped;
      queue.insert(queue.end(), bytes.begin() + static_cast<ptrdiff_t>(skipped), bytes.end());
    }
  });
  if (!kept) close(ENOMEM);
}

void TcpLink::send_packet(std::span<const iovec> parts) noexcept {
  const size_t size = size_of(parts);
  auto& queue = owed_ > 0 ? after_run_ : waiting_;
  const size_t sent = owed_ > 0 ? 0 : write(parts, size);
  if (sent < size && is_open() && queue.size() + size <= kMostWaitingBytes)
    keep(queue, parts, sent);
}

size_t TcpLink::begin_run(std::span<const iovec> parts) noexcept {
  NETSHM_ASSERT(has_room() && owed_ == 0 && waiting_.empty());
  const size_t size = size_of(parts);
  const size_t packet = parts.front().iov_len;
  const size_t sent = write(parts, size);
  if (sent < packet) keep(waiting_, parts.first(1), sent);
  owed_ = size - std::max(sent, packet);
  return sent - std::min(sent, packet);
}

size_t TcpLink::continue_run(std::span<const iovec> parts) noexcept {
  const size_t sent = write(parts, size_of(parts));
  NETSHM_ASSERT(sent <= owed_);
  owed_ -= sent;
  if (owed_ == 0 && !after_run_.empty()) {
    waiting_.swap(after_run_);
    flush();
  }
  return sent;
}

void TcpLink::flush() noexcept {
  const iovec all{waiting_.data(), waiting_.size()};
  const auto sent = static_cast<ptrdiff_t>(write({&all, 1}, all.iov_len));
  waiting_.erase(waiting_.begin(), waiting_.begin() + sent);
  if (waiting_.empty()) waiting_ = std::vector<std::byte>();
}

void TcpLink::on_writable() noexcept {
  if (!is_open() || !std::exchange(full_, false)) return;
  socket_->watch(*this, false);
  if (!waiting_.empty()) flush();
  if (has_room() && user) user->on_room();
}

// Receiving.

bool TcpLink::receive(MutableBytes room, Time now) noexcept {
  int reads = 0;
  for (bool more = true; more && is_open() && reads < kMostReadsInPoll; ++reads) {
    MutableBytes place = expected_ >= kShortestLanding ? user->landing_place() : MutableBytes();
    place = place.first(place.size() < kShortestLanding ? 0 : std::min(place.size(), expected_));
    const size_t behind = !place.empty()                    ? kReadBehindLanding
                          : expected_ + partial_.size() > 0 ? room.size()
                                                            : kFirstRead;
    const std::array<iovec, 2> parts{{{place.data(), place.size()}, {room.data(), behind}}};
    const ssize_t result = socket_->receive(std::span(parts).subspan(place.empty() ? 1 : 0));
    if (result < 0) close(static_cast<int>(-result));
    if (result <= 0) break;

    const auto size = static_cast<size_t>(result);
    idle_sweeps_ = 0;
    is_busy_ = true;
    more = size == place.size() + behind;
    const size_t landed = std::min(size, place.size());
    expected_ -= landed;
    if (landed > 0) user->on_landed(landed, now);
    if (!succeeds([&] { parse(room.first(size - landed), now); })) close(ENOMEM);
  }
  return reads > 0;
}

void TcpLink::parse(Bytes bytes, Time now) {
  while (!bytes.empty() && is_open()) {
    size_t taken = std::min(expected_, bytes.size());
    if (taken > 0) {
      expected_ -= taken;
      user->on_bytes(bytes.first(taken), now);
    } else {
      taken = take_packet(bytes, now);
    }
    bytes = bytes.subspan(taken);
  }
}

/// Returns how many of the bytes belong to the next packet.
size_t TcpLink::take_packet(Bytes bytes, Time now) {
  const Bytes start = partial_.empty() ? bytes : Bytes(partial_);
  if (start.size() >= sizeof(PacketPrefix) && !may_start_packet(load<PacketPrefix>(start.data()))) {
    close(EPROTO);
    return 0;
  }
  const size_t size = wanted_size(start);
  if (partial_.empty() && bytes.size() >= size) {
    deliver(bytes.first(size), now);
    return size;
  }
  const Bytes more = bytes.first(std::min(bytes.size(), size - partial_.size()));
  partial_.insert(partial_.end(), more.begin(), more.end());
  if (partial_.size() == size && size > sizeof(PacketPrefix)) {
    deliver(partial_, now);
    partial_.clear();
  }
  return more.size();
}

void TcpLink::deliver(Bytes packet, Time now) {
  is_in_step_ = load<PacketType>(packet.data()) != PacketType::bulk;
  owner_.on_packet(*this, packet, now);
  if (!is_in_step_) close(EPROTO);
}

}  // namespace netshm::net
