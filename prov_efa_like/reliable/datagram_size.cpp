#include "prov_efa_like/reliable/datagram_size.hpp"

#include "prov_efa_like/reliable/device_state.hpp"

namespace netshm::net {
namespace {

constexpr uint8_t kStrikesForShrinking = 5;
constexpr uint8_t kStrikesForShrinkingAgain = 3;
constexpr uint8_t kRefusalsForShrinking = 10;
constexpr Duration kTimeBeforeGrowing = 10s;
constexpr Duration kTimeBeforeLongerBursts = 10ms;
constexpr Duration kFirstRetryWhenBusy = 25us;
constexpr unsigned kMostDoublingsWhenBusy = 10;

}  // namespace

DatagramSize::DatagramSize(const Device::Traits& traits, size_t largest, size_t overhead)
    : traits_(&traits),
      largest_(static_cast<uint16_t>(largest)),
      overhead_(static_cast<uint8_t>(overhead)) {
  NETSHM_ASSERT(largest <= UINT16_MAX && overhead <= UINT8_MAX && overhead < largest);
  use(largest);
}

size_t DatagramSize::longest_burst() const {
  return std::clamp<size_t>(traits_->burst_bytes / datagram_, 1,
                            std::min(traits_->burst_datagrams, DeviceState::kMostDatagrams));
}

void DatagramSize::use(size_t size) {
  datagram_ = static_cast<uint16_t>(size);
  burst_datagrams_ = static_cast<uint8_t>(longest_burst());
}

bool DatagramSize::limit(size_t size, Time now) {
  if (!traits_) return false;  // an ICMP error for a hello
  const std::vector<size_t>& sizes = traits_->sizes;
  const auto fitting = std::ranges::find_if(sizes, [size](size_t next) { return next <= size; });
  if (fitting == sizes.end() || *fitting >= datagram_) return false;
  use(*fitting);
  strikes_ = 0;
  grow_at_ = now + kTimeBeforeGrowing;
  return true;
}

void DatagramSize::on_fruitless_loss(size_t segment, Time now) {
  strikes_ += strikes_ < UINT8_MAX;
  // With a black hole already suspected, each further size gets fewer tries. Else a long path
  // could take the whole peer timeout to come down.
  if (strikes_ % kStrikesForShrinking == 0 && limit(segment + overhead_ - 1, now))
    strikes_ = kStrikesForShrinking - kStrikesForShrinkingAgain;
}

Time DatagramSize::on_full(Time now) {
  refusals_ += refusals_ < UINT8_MAX;
  return now + kFirstRetryWhenBusy * (1 << std::min<unsigned>(refusals_, kMostDoublingsWhenBusy));
}

Time DatagramSize::on_refused(size_t bytes, Time now) {
  const size_t datagrams = (bytes + segment() - 1) / segment();
  // One refusal only says that the queue is full for the moment.
  if (refusals_ > 0 && datagrams > 1) {
    burst_datagrams_ = static_cast<uint8_t>(datagrams / 2);
    if (grow_at_ == kNever) grow_at_ = now + kTimeBeforeLongerBursts;
  } else if (refusals_ + 1 >= kRefusalsForShrinking && limit(bytes + overhead_ - 1, now)) {
    refusals_ = 0;
  }
  return on_full(now);
}

void DatagramSize::grow(Time now) {
  if (datagram_ < largest_) {
    if (strikes_ > 0) return;
    use(largest_);
  } else {
    burst_datagrams_ = static_cast<uint8_t>(std::min(burst_datagrams_ * 2UL, longest_burst()));
  }
  grow_at_ = burst_datagrams_ < longest_burst() ? now + kTimeBeforeLongerBursts : kNever;
}

}  // namespace netshm::net
