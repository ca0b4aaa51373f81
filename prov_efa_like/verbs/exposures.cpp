#include "prov_efa_like/verbs/exposures.hpp"

namespace netshm::net::verbs {
namespace {

constexpr size_t kMostExposures = 1024;

}  // namespace

uint64_t Exposures::add(const SidebandChannel& channel, SingleCopySource& source) noexcept {
  const uint64_t ticket = ++last_ticket_;
  source.handle = static_cast<uint32_t>(ticket);
  if (all_.size() >= kMostExposures || all_.contains(source.handle)) return 0;
  const auto insert = [&] {
    all_.emplace(source.handle,
                 Exposure{ticket, &channel,
                          attachment_.adapter.registrar().start(
                              source.source, Registrar::Access::source, attachment_.doorbell)});
  };
  return succeeds(insert) ? ticket : 0;
}

uint64_t Exposures::remove(const SingleCopySource& source) noexcept {
  const auto removed = all_.extract(source.handle);
  NETSHM_ASSERT(!removed.empty());
  return removed.mapped().answered && !source.peer_has_finished ? removed.mapped().asked_on : 0;
}

bool Exposures::has_any_for(const SidebandChannel& channel) const {
  return std::ranges::any_of(all_,
                             [&](const auto& item) { return item.second.channel == &channel; });
}

bool Exposures::are_read_on(const RcLink& link) const {
  return std::ranges::any_of(all_, [&](const auto& item) {
    return item.second.answered && item.second.asked_on == link.id;
  });
}

void Exposures::answer(Exposure& exposure, const RcLink& link) {
  LinkMessage message{.kind = LinkMessage::Kind::located, .ticket = exposure.ticket};
  for (size_t i = 0; const DeviceRange& range : exposure.ranges->value) {
    if (range.size > 0) message.ranges[i++] = {range.address, range.size, range.keys().rkey};
  }
  exposure.answered = true;
  link.send(message);
}

void Exposures::on_locate(const RcLink& link, uint64_t ticket) {
  const auto found = all_.find(static_cast<uint32_t>(ticket));
  if (found == all_.end() || found->second.ticket != ticket ||
      found->second.channel != &link.channel)
    return link.send({.kind = LinkMessage::Kind::located, .ticket = ticket});
  Exposure& exposure = found->second;
  exposure.asked_on = link.id;
  if (exposure.ranges->known()) answer(exposure, link);
}

void Exposures::answer_waiting(const std::list<RcLink>& links) {
  for (auto& [handle, exposure] : all_) {
    if (exposure.asked_on == 0 || exposure.answered || !exposure.ranges->known()) continue;
    const auto link = std::ranges::find(links, exposure.asked_on, &RcLink::id);
    if (link != links.end()) answer(exposure, *link);
  }
}

}  // namespace netshm::net::verbs
