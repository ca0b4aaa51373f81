#pragma once

#include "core/base/bytes.hpp"

namespace netshm {

/// The secret part of an endpoint's address. Knowing it lets a caller in
/// (core/security/admission.hpp), and tells the endpoint from earlier ones on the same port.
///
/// A token has 52 unguessable bits, and a 12-bit checksum of them, the host and the port. We need
/// the checksum because the token lies in bytes of a socket address that an application may leave
/// uninitialised, or keep when it changes the port.
enum class Token : uint64_t {
  unknown,  // the address is a host and a port alone, and means whoever is there
  none,     // the endpoint is known to have no token: it is public
};

inline bool is_secret(Token token) { return token > Token::none; }
/// For the token that an endpoint gives as its own. An endpoint that gives none is public.
inline Token stated_token(Token token) { return is_secret(token) ? token : Token::none; }
inline bool may_match(Token one, Token other) {
  return one == other || one == Token::unknown || other == Token::unknown;
}

/// The token with the low 52 of `bits`, for the endpoint whose host and port are `place`.
Token make_token(uint64_t bits, Bytes place);
/// The token that `word` holds, or Token::unknown if its checksum does not fit `place`.
Token checked_token(uint64_t word, Bytes place);

}  // namespace netshm
