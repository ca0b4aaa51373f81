#include "prov_efa_like/verbs/exposures.hpp"

#include "core/os/cancellation.hpp"

namespace netshm::net::verbs {
namespace {

constexpr size_t kMostExposures = 1024;

void confirm_release(SidebandChannel& channel, uint64_t ticket) {
  channel.send_sideband(
      bytes_of(LinkMessage{.kind = LinkMessage::Kind::released, .ticket = ticket}));
}

}  // namespace

uint64_t Exposures::add(SidebandChannel& channel, SingleCopySource& source) noexcept {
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
  const Exposure& exposure = removed.mapped();
  if (exposure.is_readable()) {
    const NoCancellation guard;
    attachment_.adapter.registrar().revoke(exposure.ranges->value);
  }
  return exposure.answered && !source.peer_has_finished ? exposure.asked_on : 0;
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
    if (range.size > 0)
      message.ranges[i++] = {range.address, range.size, range.key, !range.lasting};
  }
  exposure.answered = true;
  link.send(message);
}

Exposures::Exposure* Exposures::find(const SidebandChannel& channel, uint64_t ticket) {
  const auto found = all_.find(static_cast<uint32_t>(ticket));
  const bool theirs =
      found != all_.end() && found->second.ticket == ticket && found->second.channel == &channel;
  return theirs ? &found->second : nullptr;
}

void Exposures::on_locate(const RcLink& link, uint64_t ticket) {
  Exposure* exposure = find(link.channel, ticket);
  if (!exposure || exposure->released)
    return link.send({.kind = LinkMessage::Kind::located, .ticket = ticket});
  exposure->asked_on = link.id;
  if (exposure->ranges->known()) answer(*exposure, link);
}

void Exposures::on_release(SidebandChannel& channel, uint64_t ticket) {
  Exposure* exposure = find(channel, ticket);
  if (exposure) exposure->released = true;
  if (!exposure || !exposure->is_readable()) return confirm_release(channel, ticket);
  Adapter& adapter = attachment_.adapter;
  const auto start = [&] {
    exposure->revocation = adapter.local_worker().start(
        attachment_.doorbell, [&adapter, ranges = exposure->ranges->value] {
          adapter.registrar().revoke(ranges);
          return true;
        });
  };
  // If the deregistration cannot start, we confirm nothing, and the peer asks again.
  exposure->owes_confirmation = exposure->revocation || succeeds(start);
}

void Exposures::answer_waiting(const std::list<RcLink>& links) {
  for (auto& [handle, exposure] : all_) {
    if (!exposure.is_readable() && std::exchange(exposure.owes_confirmation, false))
      confirm_release(*exposure.channel, exposure.ticket);
    if (exposure.asked_on == 0 || exposure.answered || exposure.released ||
        !exposure.ranges->known())
      continue;
    const auto link = std::ranges::find(links, exposure.asked_on, &RcLink::id);
    if (link != links.end()) answer(exposure, *link);
  }
}

}  // namespace netshm::net::verbs
