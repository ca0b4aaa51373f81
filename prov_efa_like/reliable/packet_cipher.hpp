// Encrypts and authenticates the packets of one connection.
//
// The header stays readable and is authenticated, the payload is encrypted, and the tag follows it.
// Each direction has its own keys, and the nonce is the packet number, which never repeats. The key
// changes every 2^23 numbers, which keeps AES-GCM within the limit that RFC 9001 gives for it.
// Each subflow has a copy of the cipher. Their numbers lie far apart, and so their keys differ too.
#pragma once

#include <bitset>
#include <memory>

#include "core/security/aead.hpp"
#include "prov_efa_like/reliable/device_state.hpp"

namespace netshm::net {

/// Which packet numbers have been seen. One that is too old to tell counts as seen: its bytes will
/// come again under a new number.
class ReplayWindow {
 public:
  static constexpr size_t kSize = 16384;

  bool is_fresh(PacketNumber number) const {
    return number > newest_ || (newest_ - number < kSize && !seen_[number % kSize]);
  }
  void record(PacketNumber number);

 private:
  PacketNumber newest_ = 0;
  std::bitset<kSize> seen_;
};

class PacketCipher {
 public:
  static constexpr size_t kTrailer = Aead::kTagSize;

  /// Where the ciphers of one context put their results.
  struct Buffers {
    explicit Buffers(const Device::Traits& traits) : opened(UINT16_MAX) { fit(traits); }
    void fit(const Device::Traits& traits) {
      sealed.resize(std::max({sealed.size(), traits.burst_bytes, traits.sizes.front()}));
    }

    std::vector<std::byte> sealed;
    std::vector<std::byte> opened;
    std::array<iovec, DeviceState::kMostDatagrams> parts{};
    std::array<uint16_t, DeviceState::kMostDatagrams> ends{};
  };

  PacketCipher(Aead::Algorithm algorithm, const Secret& sending, const Secret& receiving,
               Buffers& buffers);

  /// The first part of each datagram is its PacketHeader, whose size counts the trailer. The result
  /// is valid until the next call on this context.
  Burst seal(const Burst& plain);
  /// The payload, valid likewise. Nothing if the packet is forged, changed or replayed.
  std::optional<Bytes> open(Bytes packet);

 private:
  struct Direction {
    Direction(Aead::Algorithm algorithm, const Secret& its_secret, PacketNumber number);

    Secret secret;
    uint64_t epoch;
    Aead aead;
  };

  const Aead::Algorithm algorithm_;
  Direction sending_;
  Direction receiving_;
  ReplayWindow replays_;
  Buffers& buffers_;
};

}  // namespace netshm::net
