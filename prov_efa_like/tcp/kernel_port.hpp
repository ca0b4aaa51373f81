#pragma once

#include <sys/epoll.h>

#include "core/os/descriptor.hpp"
#include "core/settings/settings.hpp"
#include "prov_efa_like/device/tcp_port.hpp"
#include "prov_efa_like/udp/egress.hpp"
#include "prov_efa_like/udp/local_addresses.hpp"

namespace netshm::net {

/// A listening socket, and an epoll set of it and its connections.
class KernelTcpPort final : public TcpPort {
 public:
  /// `wildcard` is null unless the host of `address` is unspecified. Throws an Error with
  /// EADDRINUSE if the port is taken, and with EMFILE if descriptors are scarce.
  KernelTcpPort(const Address& address, const Settings& settings, const Egress& egress,
                LocalAddresses* wildcard);

  std::unique_ptr<TcpSocket> dial(const Route& route) override;
  std::unique_ptr<TcpSocket> accept() override;
  void listen(bool on) noexcept override;
  std::span<const Event> events() noexcept override;
  int fd() const override { return epoll_.get(); }
  size_t capacity() const override;

 private:
  static constexpr size_t kBatch = 64;

  Descriptor open_socket() const;
  std::unique_ptr<TcpSocket> adopt(Descriptor socket, const Address& remote);

  const Address address_;
  const Egress& egress_;
  LocalAddresses* const wildcard_;
  const int traffic_class_;
  const Descriptor listener_;
  const Descriptor epoll_ = make_epoll();
  std::array<epoll_event, kBatch> ready_;
  std::array<Event, kBatch> events_;
};

}  // namespace netshm::net
