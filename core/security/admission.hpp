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

#include "core/base/log.hpp"
#include "core/os/cancellation.hpp"
#include "core/security/secret.hpp"
#include "core/security/user_key.hpp"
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
  Admission(const Secret& key, Token token, const Settings& settings)
      : key_(key),
        token_(stated_token(token)),
        user_key_file_(settings.user_key_file),
        user_key_(Secret::from_text(settings.user_key)) {}

  const Secret& key() const { return key_; }
  /// Never Token::unknown.
  Token token() const { return token_; }
  bool is_public() const { return token_ == Token::none; }

  /// Our pass to the endpoint with `token`. For Token::unknown this may create the user's key file.
  Pass pass_to(Token token) {
    if (is_secret(token)) return {Credential::token, key_.derive({bytes_of(token)})};
    if (token == Token::unknown && key_.empty() && !user_key(true).empty())
      return {Credential::user_key, user_key_};
    return {Credential::none, key_};
  }
  /// The pass that a caller who names `credential` must have, or nothing if none will do.
  std::optional<Pass> expected(Credential credential) {
    if (credential == Credential::token && !is_public()) return pass_to(token_);
    if (credential == Credential::none && (is_public() || !key_.empty()))
      return pass_to(Token::none);
    if (credential == Credential::user_key && !is_public() && key_.empty() &&
        !user_key(false).empty()) {
      return Pass{credential, user_key_};
    }
    return {};
  }

  /// What to tell the user when a peer refuses us, and we know only its host and port.
  std::string advice() const {
    constexpr const char* kSettings =
        "set the same FI_NET_USER_KEY on both, or FI_NET_PUBLIC=1 there";
    if (user_key_.empty())
      return text("we lack its user's key; {} ({})", kSettings, why_no_user_key_);
    return text("its user's key is not ours; {}, or copy its key file to {}", kSettings,
                user_key_file_);
  }

  /// The token for an endpoint at a port that its application has named. It is derived from our
  /// key, so that a server keeps its address when it restarts. Without any key it is random.
  Token lasting_token(const Address& place) {
    const Secret secret = pass_to(Token::unknown).secret;
    const uint64_t bits =
        secret.empty() ? random_word() : secret.sign({bytes_of("token"), place.bytes()}).words[0];
    return make_token(bits, place.bytes());
  }

 private:
  /// The key file is read only when needed, so a job that passes whole addresses never touches it.
  const Secret& user_key(bool may_create) {
    if (!user_key_.empty()) return user_key_;
    const NoCancellation guard;
    try {
      user_key_ = Secret::from_text(may_create ? user_key::read_or_create(user_key_file_)
                                               : user_key::read(user_key_file_));
    } catch (const std::runtime_error& error) {
      if (std::exchange(why_no_user_key_, error.what()) != error.what())
        log::info("there is no user's key: {}", error.what());
    }
    return user_key_;
  }

  const Secret key_;
  const Token token_;
  const std::string user_key_file_;
  Secret user_key_;  // empty until it has been read
  std::string why_no_user_key_;
};

}  // namespace netshm
