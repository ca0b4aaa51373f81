#include "core/secret.hpp"

#include <sodium.h>
#include <sys/random.h>

#include "core/descriptor.hpp"
#include "core/log.hpp"

// sodium_init is never called: it aborts when it finds no entropy, and all it would do for these
// functions is to pick faster variants.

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
  checked(getrandom(secret.key_.data(), secret.key_.size(), 0), "getrandom");
  return secret;
}

Signature Secret::sign(std::initializer_list<Bytes> parts) const {
  Signature signature;
  crypto_generichash_state state;
  crypto_generichash_init(&state, key_.data(), key_.size(), sizeof signature);
  for (const Bytes part : parts) crypto_generichash_update(&state, as_unsigned(part), part.size());
  crypto_generichash_final(&state, reinterpret_cast<unsigned char*>(&signature), sizeof signature);
  return signature;
}

}  // namespace netshm
