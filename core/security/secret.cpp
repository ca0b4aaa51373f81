#include "core/security/secret.hpp"

#include <sodium.h>
#include <sys/random.h>

#include "core/base/log.hpp"
#include "core/os/descriptor.hpp"

// This file does not call sodium_init, which aborts when it finds no entropy and would only make
// the hashing faster. Encryption does need the speed, so Aead::has_aes() calls it.

namespace netshm {
namespace {

const unsigned char* as_unsigned(Bytes bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

}  // namespace

uint64_t random_word() {
  struct Generator {
    const Secret seed = Secret::random();
    std::atomic<uint64_t> counter = 0;
  };
  Generator& generator = per_process<Generator>();
  const uint64_t word = generator.seed.sign({bytes_of(++generator.counter)}).words[0];
  return word != 0 ? word : 1;
}

bool Signature::operator==(const Signature& other) const {
  return crypto_verify_16(as_unsigned(bytes_of(words)), as_unsigned(bytes_of(other.words))) == 0;
}

Secret::Secret(Bytes key) {
  if (key.empty()) return;
  crypto_generichash(key_.data(), key_.size(), as_unsigned(key), key.size(), nullptr, 0);
}

Secret Secret::random() {
  Secret secret;
  checked(uncancellably(getrandom, secret.key_.data(), secret.key_.size(), 0), "getrandom");
  return secret;
}

/// BLAKE2b mixes in the size of its result, so a signature and a derived key are unrelated.
void Secret::hash(std::initializer_list<Bytes> parts, void* out, size_t size) const {
  crypto_generichash_state state;
  crypto_generichash_init(&state, key_.data(), key_.size(), size);
  for (const Bytes part : parts) {
    if (!part.empty()) crypto_generichash_update(&state, as_unsigned(part), part.size());
  }
  crypto_generichash_final(&state, static_cast<unsigned char*>(out), size);
}

Signature Secret::sign(std::initializer_list<Bytes> parts) const {
  Signature signature;
  hash(parts, &signature, sizeof signature);
  return signature;
}

Secret Secret::derive(std::initializer_list<Bytes> parts) const {
  Secret derived;
  hash(parts, derived.key_.data(), derived.key_.size());
  return derived;
}

}  // namespace netshm
