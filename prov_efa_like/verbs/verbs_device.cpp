#include "prov_efa_like/verbs/verbs_device.hpp"

#include <sys/epoll.h>

#include "core/cancellation.hpp"

namespace netshm::net::verbs {
namespace {

// Polling the queue pair needs no system call. What does need one waits for the next round.
constexpr Duration kRoundPeriod = 5ms;
constexpr Duration kPortCheckPeriod = 1s;
constexpr size_t kMtuOfPlainEthernet = 1024;

/// Where a fork may leave registered pages to the child, a read would miss the application's
/// buffer.
bool registration_survives_fork() {
  if (ibv_is_fork_initialized() != IBV_FORK_DISABLED) return true;
  log::info("RDMA read is off: it needs Linux 5.12, or RDMAV_FORK_SAFE=1");
  return false;
}

}  // namespace

VerbsDevice::VerbsDevice(const Adapter& adapter, uint16_t service, const Settings& settings)
    : adapter_(adapter),
      name_service_(service, settings),
      domain_(created(ibv_alloc_pd(adapter.context()), "ibv_alloc_pd")),
      channel_(adapter.context()),
      queue_(adapter.port, domain_.get(), channel_) {
  const Port& port = adapter.port;
  // An RDMA read would bypass the encryption.
  if (settings.rc_pool > 0 && !settings.encrypt && registration_survives_fork()) {
    reader_.emplace(port, domain_.get(), channel_, settings.rc_pool);
  }
  for (const int source : {channel_.fd(), name_service_.fd()}) {
    epoll_event readable{.events = EPOLLIN};
    checked(epoll_ctl(fd(), EPOLL_CTL_ADD, source, &readable), "epoll_ctl");
  }

  UdAddress name = port.address;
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
  const std::span<const Arrival> arrivals = queue_.receive();
  if (!arrivals.empty()) {
    next_port_check_ = time + kPortCheckPeriod;
    checks_found_down_ = 0;
  }
  return arrivals;
}

int VerbsDevice::failure() {
  const NoCancellation guard;
  if (queue_.broken()) return FI_EIO;
  // The query is slow, so only silence is a reason for it. One bad answer may be a mere flap.
  if (const Time time = now(); time >= next_port_check_) {
    next_port_check_ = time + kPortCheckPeriod;
    checks_found_down_ = adapter_.port_is_active() ? 0 : checks_found_down_ + 1;
  }
  return checks_found_down_ >= 2 ? FI_ENETDOWN : 0;
}

bool VerbsDevice::arm() {
  const NoCancellation guard;
  channel_.drain();
  if (reader_) reader_->arm();
  const bool quiet = queue_.arm();
  name_service_.serve(UdAddress::from(address_));
  return quiet && !name_service_.has_icmp_errors();
}

}  // namespace netshm::net::verbs
