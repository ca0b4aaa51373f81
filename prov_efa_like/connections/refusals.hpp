#pragma once

#include <set>

#include "prov_efa_like/connections/handshake_writer.hpp"

namespace netshm::net {

/// Refusals of the handshake: the reason that a listener gives, and the error that a caller makes
/// of it.
class Refusals {
 public:
  Refusals(const Admission& admission, HandshakeWriter& writer, const Schedule& schedule)
      : admission_(admission), writer_(writer), schedule_(schedule) {}

  /// Also logs `why`, at most once a second.
  void refuse(const ReceivedHandshake& question, Handshake::Refusal reason, const char* why,
              Time now);
  /// For a hello or an inquiry whose signature we cannot verify.
  void refuse_stranger(const ReceivedHandshake& question, Time now);

  /// The FI_* code of a refused call, and a cause that lives as long as this object.
  std::pair<int, const char*> error_for(Handshake::Refusal refusal);

 private:
  const Admission& admission_;
  HandshakeWriter& writer_;
  const Schedule& schedule_;
  Time next_warning_;
  std::set<std::string> advice_;  // the few causes that are not literals
};

}  // namespace netshm::net
