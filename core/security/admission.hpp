// Who may connect, on every path. A caller signs with a secret that the listener can derive too:
//
//   the caller has                  it shows                    which is accepted by
//   the endpoint's whole address    the token in that address   that endpoint alone
//   only its host and port          the user's key              any endpoint of that user
//   neither                         nothing                     a public endpoint
//
// An authorisation key, if there is one, is mixed into the secret of the first and the last case,
// and replaces the user's key in the second.
#pragma once

#include <optional>

#include "core/security/secret.hpp"
#include "core/settings/settings.hpp"
#include "core/tables/address.hpp"

namespace netshm {

enum class Credential : uint8_t { none, token, user_key };

/// The secret that signs a handshake message, and the kind of credential that the message names.
struct Pass {
  Credential credential{};
  Secret secret;
};

/// One context's keys, as a caller and as a listener. Guarded by the context's lock.
class Admission {
 public:
  /// `key` is the authorisation key, or empty. An endpoint without a secret `token` is public.
  Admission(const Secret& key, Token token, const Settings& settings);

  const Secret& key() const { return key_; }
  /// Never Token::unknown.
  Token token() const { return token_; }
  bool is_public() const { return token_ == Token::none; }

  /// Our pass to the endpoint with `token`. For Token::unknown this may create the user's key file.
  Pass pass_to(Token token);
  /// The pass that a caller who names `credential` must have, or nothing if none will do.
  std::optional<Pass> expected(Credential credential);

  /// What to tell the user when a peer refuses us, and we know only its host and port.
  std::string advice() const;

  /// The token for an endpoint at a port that its application has named. It is derived from our
  /// key, so that a server keeps its address when it restarts. Without any key it is random.
  Token lasting_token(const Address& place);

 private:
  /// The key file is read only when needed, so a job that passes whole addresses never touches it.
  const Secret& user_key(bool may_create);

  const Secret key_;
  const Token token_;
  const std::string user_key_file_;
  Secret user_key_;  // empty until it has been read
  std::string why_no_user_key_;
};

}  // namespace netshm
