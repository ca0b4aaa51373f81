#pragma once

#include "core/os/cancellation.hpp"
#include "prov_efa_like/verbs/name_service.hpp"
#include "prov_efa_like/verbs/rc_reader.hpp"
#include "prov_efa_like/verbs/ud_queue.hpp"

namespace netshm::net::verbs {

/// One context on a port: datagrams on a UD queue pair, and RDMA read for long payloads.
class VerbsDevice final : public Device {
 public:
  VerbsDevice(Adapter& adapter, uint16_t service, const Settings& settings)
      : attachment_(adapter, settings), name_service_(service, settings), queue_(attachment_) {
    const Port& port = adapter.port;
    // An RDMA read would bypass the encryption.
    if (settings.rc_pool > 0 && !settings.encrypt && may_register_buffers()) {
      reader_.emplace(attachment_, settings.rc_pool);
    }
    add_to_epoll(events_, attachment_.channel->fd());
    add_to_epoll(events_, attachment_.doorbell->fd());
    add_to_epoll(events_, name_service_.fd());

    UdAddress name = port.address;
    name.lid = adapter.state().lid;
    name.queue_pair = queue_.number();
    name.service = name_service_.service();
    address_ = name.packed();
    traits_.sizes = {port.mtu()};
    if (port.mtu() > kMtuOfPlainEthernet) traits_.sizes.push_back(kMtuOfPlainEthernet);
    traits_.burst_datagrams = queue_.longest_burst();
    traits_.burst_bytes = queue_.longest_burst() * port.mtu();
    // Acknowledgements, and short datagrams, take a whole slot too.
    traits_.receive_window = queue_.receive_slots() / 2 * port.mtu();
  }

  bool same_host(const Address& one, const Address& other) const override {
    return UdAddress::from(one).gid == UdAddress::from(other).gid;
  }
  int send(const Burst& burst) noexcept override { return queue_.send(burst); }
  std::span<const Arrival> receive() override {
    const NoCancellation guard;
    const Time time = now();
    if (time >= next_round_) {
      next_round_ = time + kRoundPeriod;
      name_service_.serve(UdAddress::from(address_));
      queue_.reap_sends();
    }
    return queue_.receive();
  }
  void ask_if_alive(const Address& to, Bytes quote) noexcept override {
    queue_.on_silence(to);
    name_service_.ask_if_alive(UdAddress::from(to), quote);
  }
  std::optional<IcmpError> take_icmp_error() override { return name_service_.take_icmp_error(); }
  int failure() override {
    if (queue_.broken()) return FI_EIO;
    const PortState state = attachment_.adapter.state();
    // The LID is part of the address by which peers know us.
    return state.lid != UdAddress::from(address_).lid ? FI_EADDRNOTAVAIL : state.failure;
  }
  int fd() const override { return events_.get(); }
  bool arm() override {
    const NoCancellation guard;
    attachment_.channel->drain();
    attachment_.doorbell->drain();
    if (reader_) reader_->arm();
    const bool quiet = queue_.arm();
    name_service_.serve(UdAddress::from(address_));
    return quiet && !name_service_.has_icmp_errors();
  }
  RemoteReader* remote_reader() override { return reader_ ? &*reader_ : nullptr; }

 private:
  // Polling the queue pair needs no system call. The name service does, so it is served in rounds.
  static constexpr Duration kRoundPeriod = 5ms;

  const Attachment attachment_;
  NameService name_service_;
  UdQueue queue_;
  std::optional<RcReader> reader_;
  const Descriptor events_ = make_epoll();

  Time next_round_ = kAtOnce;
};

}  // namespace netshm::net::verbs
