#include "prov_efa_like/tcp/link_table.hpp"

#include "core/base/log.hpp"

namespace netshm::net {
namespace {

constexpr size_t kMostUnanswered = 64;  // strangers, and as many that we have dialled
constexpr size_t kMostSpareLinks = 128;
constexpr size_t kFewestKept = 4;  // in each pool, however scarce descriptors are
constexpr size_t kMostRemembered = 65536;
constexpr size_t kRoomSize = 66 * kKiB;
constexpr int kMostCallersInPoll = 16;
constexpr int kMostSparedInEviction = 8;

// A link is not evicted before it has had this long, so each gets something done.
constexpr Duration kTenure = 20ms;
constexpr Duration kTenureOfUnanswered = 200ms;
// Looks at the links delay the datagrams. So there are pauses between them, unless they are in use.
constexpr Duration kPauseWithoutLinks = 200us;
constexpr Duration kPauseOfQuietLinks = 3us;
constexpr Duration kSilenceOfQuietLinks = 200us;
constexpr Duration kSweepPeriod = 1s;
constexpr Duration kLongestUnanswered = 1s;
constexpr uint8_t kMostIdleSweeps = 5;

}  // namespace

LinkTable::LinkTable(TcpPort& port, bool forced)
    : is_forced(forced), port_(port), capacity_(port.capacity()) {}

void LinkTable::move(TcpLink& link, PoolName pool) {
  if (link.hook_.is_linked()) --pools_[link.pool_].size;
  link.hook_.unlink();
  link.pool_ = pool;
  if (pool != kClosed) link.was_dialled_ = pool == kDialled;
  pools_[pool].links.push_back(link);
  ++pools_[pool].size;
}

bool LinkTable::is_full(PoolName pool) const {
  if (pool == kMembers) return members() >= capacity_;
  return pools_[pool].size >= (is_scarce_ ? kFewestKept : std::min(capacity_, kMostUnanswered));
}

bool LinkTable::has_spare_room() const {
  return members() < std::min(capacity_ / 2, kMostSpareLinks);
}

/// Null if it is too early for that.
TcpLink* LinkTable::next_to_evict(PoolName pool, Time now) {
  auto& links = pools_[pool].links;
  if (links.empty()) return nullptr;
  if (pool == kStrangers) {
    const auto unknown = std::ranges::find(links, false, &TcpLink::is_vouched_for_);
    if (unknown != links.end()) return &*unknown;
  }
  const Duration tenure = pool == kMembers ? kTenure : kTenureOfUnanswered;
  return now - links.front().since_ >= tenure ? &links.front() : nullptr;
}

bool LinkTable::make_room(PoolName pool, Time now) {
  if (!is_full(pool)) return true;
  TcpLink* victim = next_to_evict(pool, now);
  if (victim) victim->close();
  return victim != nullptr;
}

TcpLink* LinkTable::add(std::unique_ptr<TcpSocket> socket, PoolName pool, Time now) {
  if (!room_) room_ = std::make_unique_for_overwrite<std::byte[]>(kRoomSize);
  is_scarce_ = socket->is_scarce;
  const Address remote = socket->route.remote;
  TcpLink& link = links_
                      .emplace(std::piecewise_construct, std::tie(remote),
                               std::forward_as_tuple(std::move(socket), static_cast<Owner&>(*this)))
                      ->second;
  link.since_ = now;
  look_at_ = kAtOnce;
  move(link, pool);
  sweep_at_ = std::min(sweep_at_, now + kSweepPeriod);
  if (!link.socket_->watch(link, false)) link.close(ENOMEM);
  return &link;
}

TcpLink* LinkTable::find_or_dial(const Route& route, Time now) noexcept {
  for (auto [next, end] = links_.equal_range(route.remote); next != end; ++next) {
    TcpLink& link = next->second;
    if (link.is_open() && (!route.local || route.local == link.route.local)) return &link;
  }
  TcpLink* link = nullptr;
  succeeds([&] {
    if (!make_room(kDialled, now)) return;
    if (auto socket = port_.dial(route)) link = add(std::move(socket), kDialled, now);
  });
  return link;
}

bool LinkTable::admit(TcpLink& link, bool needed, Time now) noexcept {
  if (!link.is_open()) return false;
  if (link.pool_ == kMembers) return true;
  if (!needed && (!has_spare_room() || link.socket().is_scarce)) return false;
  // If descriptors are scarce it takes the place of another, so that we take no more of them.
  if (is_full(kMembers) || (link.socket().is_scarce && members() > kFewestKept)) {
    // Busy links get a second chance, but not for ever, or the others would starve.
    auto& links = pools_[kMembers].links;
    for (int spared = 0; spared < kMostSparedInEviction; ++spared) {
      if (!std::exchange(links.front().is_busy_, false)) break;
      move(links.front(), kMembers);
    }
    links.front().close();
  }
  link.since_ = now;
  let_expire(link, now);
  move(link, kMembers);
  return true;
}

void LinkTable::keep(TcpLink& link) noexcept {
  link.is_kept_ = true;
  believe_refusals_of(link.route.remote);
}

void LinkTable::believe_refusals_of(const Address& peer) noexcept {
  if (reached_.size() == kMostRemembered) reached_.clear();
  succeeds([&] { reached_.insert(peer.hash()); });
}

void LinkTable::let_expire(TcpLink& link, Time now) {
  link.is_kept_ = false;
  sweep_at_ = std::min(sweep_at_, now + kSweepPeriod);
}

void LinkTable::release(TcpLink& link, Time now) {
  link.user = nullptr;
  if (link.owed_ > 0 || link.expected_ > 0) link.close();
  let_expire(link, now);
}

void LinkTable::accept_callers(Time now) {
  for (int taken = 0; taken < kMostCallersInPoll; ++taken) {
    std::unique_ptr<TcpSocket> socket;
    if (!is_full(kMembers) || next_to_evict(kMembers, now)) {
      socket = port_.accept();
      if (!socket && errno == EAGAIN) return;
    }
    if (!socket) {
      port_.listen(false);
      listen_at_ = now + kTenure / 4;
      return;
    }
    // A peer's first packet is there already, and shows it to be no stranger.
    const bool has_room = make_room(kStrangers, now);
    TcpLink* link = add(std::move(socket), kStrangers, now);
    link->receive({room_.get(), kRoomSize}, now);
    if (!has_room && link->pool_ == kStrangers) link->close();
  }
}

bool LinkTable::look(Listener& listener, Time now) noexcept {
  listener_ = &listener;
  if (now >= listen_at_) {
    listen_at_ = kNever;
    port_.listen(true);
  }
  const std::span<const TcpPort::Event> events = port_.events();
  if (!events.empty()) active_at_ = now;
  const bool quiet = !lacks_datagrams && now - active_at_ >= kSilenceOfQuietLinks;
  look_at_ = now + (links_.empty() && events.empty() ? kPauseWithoutLinks
                    : quiet                          ? kPauseOfQuietLinks
                                                     : 0s);
  for (const TcpPort::Event& event : events) {
    if (!event.link) {
      succeeds([&] { accept_callers(now); });
      continue;
    }
    if (event.readable) event.link->receive({room_.get(), kRoomSize}, now);
    if (event.writable) event.link->on_writable();
  }
  if (pools_[kClosed].size == 0) [[likely]]
    return !events.empty();
  remove_closed(now);
  return true;
}

void LinkTable::remove_closed(Time now) {
  // A user may dial again at once, and fail. That link waits for the next poll.
  for (size_t count = pools_[kClosed].size; count > 0; --count) {
    TcpLink& link = pools_[kClosed].links.front();
    if (TcpLink::User* user = std::exchange(link.user, nullptr)) {
      user->on_ended(link.error(), now);
    } else if (link.was_dialled_) {
      listener_->on_link_ended(link, now);
    }
    auto place = links_.equal_range(link.route.remote).first;
    while (&place->second != &link) ++place;
    --pools_[kClosed].size;
    links_.erase(place);
  }
}

void LinkTable::sweep(Time now) noexcept {
  sweep_at_ = kNever;
  for (auto& [remote, link] : links_) {
    if (!link.is_open() || link.is_kept_) continue;
    const bool expired = link.pool_ == kMembers ? ++link.idle_sweeps_ > kMostIdleSweeps
                                                : now - link.since_ >= kLongestUnanswered;
    expired ? link.close() : void(sweep_at_ = now + kSweepPeriod);
  }
}

}  // namespace netshm::net
