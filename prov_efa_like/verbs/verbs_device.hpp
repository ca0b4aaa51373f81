#pragma once

#include "prov_efa_like/verbs/name_service.hpp"
#include "prov_efa_like/verbs/rc_reader.hpp"
#include "prov_efa_like/verbs/ud_queue.hpp"

namespace netshm::net::verbs {

/// One context on a port: datagrams on a UD queue pair, and RDMA read for long payloads.
class VerbsDevice final : public Device {
 public:
  VerbsDevice(Adapter& adapter, uint16_t service, const Settings& settings);

  bool same_host(const Address& one, const Address& other) const override {
    return UdAddress::from(one).gid == UdAddress::from(other).gid;
  }
  int send(const Burst& burst) noexcept override { return queue_.send(burst); }
  std::span<const Arrival> receive() override;
  void ask_if_alive(const Address& to, Bytes quote) noexcept override {
    queue_.on_silence(to);
    name_service_.ask_if_alive(UdAddress::from(to), quote);
  }
  std::optional<IcmpError> take_icmp_error() override { return name_service_.take_icmp_error(); }
  int failure() override;
  int fd() const override { return events_.get(); }
  bool arm() override;
  RemoteReader* remote_reader() override { return reader_ ? &*reader_ : nullptr; }

 private:
  const Attachment attachment_;
  NameService name_service_;
  UdQueue queue_;
  std::optional<RcReader> reader_;
  const Descriptor events_ = make_epoll();

  Time next_round_ = kAtOnce;
};

}  // namespace netshm::net::verbs
