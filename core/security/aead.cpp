#include "core/security/aead.hpp"

#include <sodium.h>

#include "core/base/abi.hpp"
#include "core/base/log.hpp"
#include "core/os/descriptor.hpp"

namespace netshm {
namespace {

using AesState = crypto_aead_aes256gcm_state;

const unsigned char* input(const void* bytes) { return static_cast<const unsigned char*>(bytes); }
unsigned char* output(void* bytes) { return static_cast<unsigned char*>(bytes); }

std::array<unsigned char, crypto_aead_aes256gcm_NPUBBYTES> padded(uint64_t nonce) {
  static_assert(crypto_aead_chacha20poly1305_ietf_NPUBBYTES == crypto_aead_aes256gcm_NPUBBYTES);
  std::array<unsigned char, crypto_aead_aes256gcm_NPUBBYTES> bytes{};
  store(bytes.data(), nonce);
  return bytes;
}

}  // namespace

bool Aead::has_aes() {
  // sodium_init aborts if it finds no entropy. Trying getrandom first turns that into an exception.
  Secret::random();
  const ForkDelay or_the_child_inherits_it_locked;
  if (sodium_init() < 0) fail(FI_EIO, "libsodium does not start");
  return crypto_aead_aes256gcm_is_available() != 0;
}

Aead::Aead(Algorithm algorithm, const Secret& key) : state_{}, algorithm_(algorithm) {
  static_assert(sizeof(AesState) <= sizeof state_ && alignof(AesState) <= 16);
  if (algorithm == Algorithm::aes256_gcm) {
    crypto_aead_aes256gcm_beforenm(reinterpret_cast<AesState*>(state_.data()), key.key_.data());
  } else {
    store(state_.data(), key.key_);
  }
}

void Aead::seal(uint64_t nonce, Bytes associated, Bytes plain, std::byte* out) const {
  const auto run = [&](auto encrypt, const auto* key) {
    encrypt(output(out), nullptr, input(plain.data()), plain.size(), input(associated.data()),
            associated.size(), nullptr, padded(nonce).data(), key);
  };
  if (algorithm_ == Algorithm::aes256_gcm) {
    run(crypto_aead_aes256gcm_encrypt_afternm, reinterpret_cast<const AesState*>(state_.data()));
  } else {
    run(crypto_aead_chacha20poly1305_ietf_encrypt, state_.data());
  }
}

bool Aead::open(uint64_t nonce, Bytes associated, Bytes sealed, std::byte* out) const {
  const auto run = [&](auto decrypt, const auto* key) {
    return decrypt(output(out), nullptr, nullptr, input(sealed.data()), sealed.size(),
                   input(associated.data()), associated.size(), padded(nonce).data(), key) == 0;
  };
  return algorithm_ == Algorithm::aes256_gcm
             ? run(crypto_aead_aes256gcm_decrypt_afternm,
                   reinterpret_cast<const AesState*>(state_.data()))
             : run(crypto_aead_chacha20poly1305_ietf_decrypt, state_.data());
}

}  // namespace netshm
