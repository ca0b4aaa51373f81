#include "prov_efa_like/reliable/packet_cipher.hpp"

#include "core/base/io_list.hpp"

namespace netshm::net {
namespace {

constexpr uint64_t key_epoch_of(PacketNumber number) { return number >> 23; }

/// The bytes of `parts` in one piece: where they are if there is only one, and else in `room`.
Bytes joined(std::span<const iovec> parts, std::byte* room) {
  return parts.size() == 1 ? bytes_at(parts[0].iov_base, parts[0].iov_len) : gather(parts, room);
}

}  // namespace

void ReplayWindow::record(PacketNumber number) {
  NETSHM_ASSERT(is_fresh(number));
  if (number > newest_ && number - newest_ >= kSize) {
    seen_.reset();
    newest_ = number;
  }
  while (newest_ < number) seen_[++newest_ % kSize] = false;
  seen_[number % kSize] = true;
}

PacketCipher::Direction::Direction(Aead::Algorithm algorithm, const Secret& its_secret,
                                   PacketNumber number)
    : secret(its_secret),
      epoch(key_epoch_of(number)),
      aead(algorithm, secret.derive({bytes_of(algorithm), bytes_of(epoch)})) {}

PacketCipher::PacketCipher(Aead::Algorithm algorithm, const Secret& sending,
                           const Secret& receiving, Buffers& buffers)
    : algorithm_(algorithm),
      sending_(algorithm, sending, kFirstPacketNumber),
      receiving_(algorithm, receiving, kFirstPacketNumber),
      buffers_(buffers) {}

Burst PacketCipher::seal(const Burst& plain) {
  std::byte* out = buffers_.sealed.data();
  const size_t count = plain.ends.size();
  for (size_t i = 0, first = 0; i < count; first = plain.ends[i++]) {
    const auto head = load<PacketHeader>(plain.parts[first].iov_base);
    NETSHM_ASSERT(out + head.size <= buffers_.sealed.data() + buffers_.sealed.size());
    if (key_epoch_of(head.number) != sending_.epoch)
      sending_ = Direction(algorithm_, sending_.secret, head.number);
    store(out, head);
    std::byte* const body = out + sizeof head;
    const Bytes payload = joined(plain.parts.subspan(first + 1, plain.ends[i] - first - 1), body);
    NETSHM_ASSERT(out + head.size == body + payload.size() + kTrailer);
    sending_.aead.seal(head.number, bytes_of(head), payload, body);
    buffers_.parts[i] = {out, head.size};
    buffers_.ends[i] = static_cast<uint16_t>(i + 1);
    out += head.size;
  }
  Burst sealed = plain;
  sealed.parts = {buffers_.parts.data(), count};
  sealed.ends = {buffers_.ends.data(), count};
  return sealed;
}

std::optional<Bytes> PacketCipher::open(Bytes packet) {
  if (packet.size() < sizeof(PacketHeader) + kTrailer) return {};
  const auto head = load<PacketHeader>(packet.data());
  if (!replays_.is_fresh(head.number)) return {};
  const Bytes sealed = packet.subspan(sizeof head);
  const auto opens_with = [&](const Direction& keys) {
    return keys.aead.open(head.number, bytes_of(head), sealed, buffers_.opened.data());
  };
  if (key_epoch_of(head.number) == receiving_.epoch) [[likely]] {
    if (!opens_with(receiving_)) return {};
  } else {
    const Direction other(algorithm_, receiving_.secret, head.number);
    if (!opens_with(other)) return {};
    if (other.epoch > receiving_.epoch) receiving_ = other;
  }
  replays_.record(head.number);
  return Bytes(buffers_.opened.data(), sealed.size() - kTrailer);
}

}  // namespace netshm::net
