// Authenticated encryption, on libsodium.
#pragma once

#include "core/security/secret.hpp"

namespace netshm {

/// A cipher with one key. Its user must never seal twice with one nonce.
class Aead {
 public:
  enum class Algorithm : uint8_t { chacha20_poly1305, aes256_gcm };
  static constexpr size_t kTagSize = 16;

  /// Whether this CPU has the instructions that libsodium's AES-GCM needs. Call this before making
  /// the first Aead, as it also has libsodium choose its fast code. Throws if there is no entropy.
  static bool has_aes();

  Aead(Algorithm algorithm, const Secret& key);

  /// Writes the ciphertext and then the tag to `out`, which may be where `plain` is.
  void seal(uint64_t nonce, Bytes associated, Bytes plain, std::byte* out) const;
  /// Returns whether `sealed` is genuine, and only then has the plaintext in `out`.
  [[nodiscard]] bool open(uint64_t nonce, Bytes associated, Bytes sealed, std::byte* out) const;

 private:
  alignas(16) std::array<unsigned char, 512> state_;  // the key, or AES's expansion of it
  Algorithm algorithm_;
};

}  // namespace netshm
