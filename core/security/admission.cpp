#include "core/security/admission.hpp"

#include "core/base/log.hpp"
#include "core/os/cancellation.hpp"
#include "core/security/user_key.hpp"

namespace netshm {

Admission::Admission(const Secret& key, Token token, const Settings& settings)
    : key_(key),
      token_(stated_token(token)),
      user_key_file_(settings.user_key_file),
      user_key_(Secret::from_text(settings.user_key)) {}

const Secret& Admission::user_key(bool may_create) {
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

Pass Admission::pass_to(Token token) {
  if (is_secret(token)) return {Credential::token, key_.derive({bytes_of(token)})};
  if (token == Token::unknown && key_.empty() && !user_key(true).empty())
    return {Credential::user_key, user_key_};
  return {Credential::none, key_};
}

std::optional<Pass> Admission::expected(Credential credential) {
  if (credential == Credential::token && !is_public()) return pass_to(token_);
  if (credential == Credential::none && (is_public() || !key_.empty())) return pass_to(Token::none);
  if (credential == Credential::user_key && !is_public() && key_.empty() &&
      !user_key(false).empty()) {
    return Pass{credential, user_key_};
  }
  return {};
}

std::string Admission::advice() const {
  constexpr const char* kSettings =
      "set the same FI_NET_USER_KEY on both, or FI_NET_PUBLIC=1 there";
  if (user_key_.empty())
    return text("we lack its user's key; {} ({})", kSettings, why_no_user_key_);
  return text("its user's key is not ours; {}, or copy its key file to {}", kSettings,
              user_key_file_);
}

Token Admission::lasting_token(const Address& place) {
  const Secret secret = pass_to(Token::unknown).secret;
  const uint64_t bits =
      secret.empty() ? random_word() : secret.sign({bytes_of("token"), place.bytes()}).words[0];
  return make_token(bits, place.bytes());
}

}  // namespace netshm
