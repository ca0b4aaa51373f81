// Who gets in, on every path. A caller signs with a secret that the listener can make too:
//
//   the caller has                  it shows                    which is accepted by
//   the endpoint's whole address    the token in that address   that endpoint alone
//   only its host and port          the user's key              any endpoint of that user
//   neither                         nothing                     a public endpoint
//
// An authorisation key is mixed into the first and the last, and takes the place of the user's key.
#pragma once

#include <optional>

#include "core/security/secret.hpp"
#include "core/settings/settings.hpp"
#include "core/tables/address.hpp"

namespace netshm {

enum class Credential : uint8_t { none, token, user_key };

/// What a handshake message is signed with, and the name under which it says so.
struct Pass {
  Credential credential{};
  Secret secret;
};

/// One context's side of that. Guarded by the context's lock.
class Admission {
 public:
  /// `key` is the authorisation key, or empty. An endpoint without a secret `token` is public.
  Admission(const Secret& key, Token token, const Settings& settings);

  const Secret& key() const { return key_; }
  /// Never Token::unknown.
  Token token() const { return token_; }
  bool is_public() const { return token_ == Token::none; }

  /// The pass to the endpoint that has `token`. If that is unknown, this may make the user's key.
  Pass pass_to(Token token);
  /// The pass that a caller who names `credential` must have, or nothing if none will do.
  std::optional<Pass> expected(Credential credential);

  /// What to do when a peer refuses our call by host and port.
  std::string advice() const;

  /// A token for an endpoint at a port that its application has named. It is the same in each life
  /// of the endpoint, so that a server can restart, unless the user has no key.
  Token lasting_token(const Address& place);

 private:
  /// The file is read at the first need, so a job that passes whole addresses never touches it.
  const Secret& user_key(bool may_create);

  const Secret key_;
  const Token token_;
  const std::string user_key_file_;
  Secret user_key_;  // empty until it has been read
  std::string why_no_user_key_;
};

}  // namespace netshm
