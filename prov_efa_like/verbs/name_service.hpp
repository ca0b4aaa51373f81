#pragma once

#include <deque>
#include <set>

#include "core/os/descriptor.hpp"
#include "core/settings/settings.hpp"
#include "prov_efa_like/device/device.hpp"
#include "prov_efa_like/verbs/ud_address.hpp"

namespace netshm::net::verbs {

/// The UDP socket beside a queue pair. It carries no data, and does two things that UD cannot:
///
/// - It has a port that users can choose, and tells whoever asks there the endpoint's name,
///   without its token.
/// - Once its process has died, the kernel answers ask_if_alive() with ICMP, so that peers need not
///   wait for their timeout. That takes a GID that is an IP address. A firewall may send the same
///   ICMP error, so it is believed only of a host that has answered before.
class NameService {
 public:
  /// Binds to all of the host's addresses. If `service` is 0, any port of the settings' range does.
  NameService(uint16_t service, const Settings& settings);

  /// The name of the endpoint at one of these socket addresses. Throws if none answers.
  static Address ask_name(const std::vector<Address>& places);

  int fd() const { return socket_.get(); }
  uint16_t service() const { return service_; }

  void ask_if_alive(const UdAddress& to, Bytes quote) noexcept;
  /// Answers the questions that have arrived, and collects ICMP errors.
  void serve(const UdAddress& name);
  bool has_icmp_errors() const { return !refused_.empty(); }
  std::optional<IcmpError> take_icmp_error();

 private:
  /// Answers are as long as questions, so they cannot amplify traffic.
  struct Message {
    enum class Kind : uint64_t { question = 0x31'3f'6d'68'73'74'65'6e, answer };

    Kind kind = Kind::question;
    std::array<std::byte, 24> quote{};  // chosen by the asker, and echoed in the answer
    UdAddress name;                     // of the endpoint that is asked, as far as it is known
  };

  void send(const Message& message, const Gid& host, uint16_t service) const;
  void collect_icmp_errors();

  Descriptor socket_;
  int family_ = 0;
  uint16_t service_ = 0;
  std::set<Gid> answering_hosts_;
  std::deque<Message> refused_;
  Message taken_;
};

}  // namespace netshm::net::verbs
