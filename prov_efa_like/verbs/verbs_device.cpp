#include "prov_efa_like/verbs/verbs_device.hpp"

#include <sys/epoll.h>

#include "core/os/cancellation.hpp"

namespace netshm::net::verbs {
namespace {

// Polling the queue pair needs no system call. The name service does, so it is served in rounds.
constexpr Duration kRoundPeriod = 5ms;

}  // namespace

VerbsDevice::VerbsDevice(Adapter& adapter, uint16_t service, const Settings& settings)
    : attachment_(adapter, settings), name_service_(service, settings), queue_(attachment_) {
  const Port& port = adapter.port;
  // An RDMA read would bypass the encryption.
  if (settings.rc_pool > 0 && !settings.encrypt && may_register_buffers()) {
    reader_.emplace(attachment_, settings.rc_pool);
  }
  for (const int source :
       {attachment_.channel->fd(), attachment_.doorbell->fd(), name_service_.fd()}) {
    epoll_event readable{.events = EPOLLIN};
    checked(epoll_ctl(fd(), EPOLL_CTL_ADD, source, &readable), "epoll_ctl");
  }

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

std::span<const Arrival> VerbsDevice::receive() {
  const NoCancellation guard;
  const Time time = now();
  if (time >= next_round_) {
    next_round_ = time + kRoundPeriod;
    name_service_.serve(UdAddress::from(address_));
    queue_.reap_sends();
  }
  return queue_.receive();
}

int VerbsDevice::failure() {
  if (queue_.broken()) return FI_EIO;
  const PortState state = attachment_.adapter.state();
  // The LID is part of the address by which peers know us.
  return state.lid != UdAddress::from(address_).lid ? FI_EADDRNOTAVAIL : state.failure;
}

bool VerbsDevice::arm() {
  const NoCancellation guard;
  attachment_.channel->drain();
  attachment_.doorbell->drain();
  if (reader_) reader_->arm();
  const bool quiet = queue_.arm();
  name_service_.serve(UdAddress::from(address_));
  return quiet && !name_service_.has_icmp_errors();
}

}  // namespace netshm::net::verbs
