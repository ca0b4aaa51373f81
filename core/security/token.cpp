#include "core/security/token.hpp"

#include "core/security/secret.hpp"

namespace netshm {

Token make_token(uint64_t bits, Bytes place) {
  constexpr unsigned kSecretBits = 52;
  const uint64_t secret = bits % (1ULL << kSecretBits);
  // The checksum is never all zeros or all ones, so no pointer or small number passes for a token.
  const uint64_t checksum = 1 + Secret().sign({bytes_of(secret), place}).words[0] % 0xffe;
  return Token{checksum << kSecretBits | secret};
}

Token checked_token(uint64_t word, Bytes place) {
  return word != 0 && make_token(word, place) == Token{word} ? Token{word} : Token::unknown;
}

}  // namespace netshm
