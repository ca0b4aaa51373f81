#include "prov_shm/window_grants.hpp"

#include <bit>

#include "prov_shm/shared_file.hpp"
#include "prov_shm/windows.hpp"

namespace netshm::shm {

template <class Chosen>
bool WindowGrants::close_if(Chosen&& chosen) {
  bool released = true;
  for (size_t index = 0; index < grants_.size(); ++index) {
    Grant& grant = grants_[index];
    if (!grant.link || !chosen(grant)) continue;
    Link& link = *grant.link;
    Gate& gate = layout_.gates[index];
    gate.closing = 1;
    uint64_t word = grant.ticket;
    const bool inside =
        !gate.word.compare_exchange_strong(word, 0) && word == (grant.ticket | Gate::kInside);
    // The message only makes the peer unmap the window. If it is lost, its next access does so.
    if (!std::exchange(grant.closing, true) && !link.hung_up) {
      send_control(link.socket, {.type = ControlMessage::Type::window_closed,
                                 .window = {grant.region.entry.key}});
    }
    if (inside && !link.hung_up && !link.process.hung_up()) {
      released = false;
      continue;
    }
    collect(index);
    grant = {};
  }
  return released;
}

bool WindowGrants::close(std::optional<uint64_t> key) {
  search_.forget(key);
  std::erase_if(asked_, [key](const Asked& each) { return !key || each.key == key; });
  return close_if([key](const Grant& grant) { return !key || grant.region.entry.key == key; });
}

void WindowGrants::close(const Link& link) {
  std::erase_if(asked_, [&](const Asked& each) { return each.link == &link; });
  close_if([&](const Grant& grant) { return grant.link == &link; });
}

void WindowGrants::grant(Link& link, uint64_t key, FileId wanted) noexcept {
  if (setting_ == MappedFiles::none) return;
  // Free the gates of closing windows, whose peers may have finished their accesses by now.
  close_if([](const Grant& grant) { return grant.closing; });
  succeeds([&] {
    const Asked request{&link, key, wanted};
    if (answer(request)) return search_.release(key);
    if (asked_.size() == kGates) asked_.pop_front();
    asked_.push_back(request);
  });
}

void WindowGrants::on_event(int fd) {
  const std::optional<uint64_t> key = search_.on_event(fd);
  if (!key) return;
  std::erase_if(asked_, [&](const Asked& each) { return each.key == key && answer(each); });
  search_.release(*key);
}

/// Returns false if it must wait for the search.
bool WindowGrants::answer(const Asked& request) {
  const auto region = regions_->shared_region(request.key);
  if (!region) return true;
  const std::optional<SharedFile>* file = search_.find(region->entry);
  if (file && *file) succeeds([&] { open(request, *region, **file); });
  return file != nullptr;
}

/// A repeated request may have crossed our first answer, so it gets the same gate again.
std::optional<uint32_t> WindowGrants::gate_for(Link& link, const SharedRegion& region) {
  const auto same = std::ranges::find_if(grants_, [&](const Grant& grant) {
    return grant.link == &link && grant.region.entry.key == region.entry.key && !grant.closing;
  });
  if (same != grants_.end()) return same - grants_.begin();
  if (size_t(std::ranges::count(grants_, &link, &Grant::link)) >= kMostWindows) return {};
  const size_t index = std::ranges::find(grants_, nullptr, &Grant::link) - grants_.begin();
  if (index == kGates || !segment_.prepare(layout_.gates[index])) return {};
  if (index == grants_.size()) grants_.emplace_back();
  grants_[index] = {&link, region, last_ticket_ += Gate::kTicketStep};
  Gate& gate = layout_.gates[index];
  for (auto& count : gate.counts) count = 0;
  gate.closing = 0;
  gate.word = last_ticket_;
  return index;
}

void WindowGrants::open(const Asked& request, const SharedRegion& region,
                        const SharedFile& shared) {
  Link& link = *request.link;
  const MrEntry& entry = region.entry;
  const auto index = gate_for(link, region);
  if (!index) return log::info("a peer cannot map a region: there are too many windows");
  const WindowOffer offer{.key = entry.key,
                          .ticket = grants_[*index].ticket,
                          .first_address = entry.first_address + (shared.part.data() - entry.start),
                          .size = shared.part.size(),
                          .file_offset = shared.offset,
                          .access = entry.access,
                          .gate = *index,
                          .counted = grants_[*index].region.counted,
                          .withheld = entry.backing != Backing::ours && request.wanted != shared.id,
                          .file = shared.id};
  using Type = ControlMessage::Type;
  // If either message is lost, the peer asks again.
  if (send_control(link.socket, {.type = Type::lifeline}, &Lifeline::hold()) == 0)
    send_control(link.socket, {.type = Type::window, .window = offer},
                 offer.withheld ? nullptr : &shared.file);
}

void WindowGrants::collect_counts() {
  if (layout_.accessed == 0) return;
  for (uint64_t bits = layout_.accessed.exchange(0); bits != 0; bits &= bits - 1) {
    for (size_t index = std::countr_zero(bits); index < grants_.size(); index += 64) collect(index);
  }
}

void WindowGrants::collect(size_t index) {
  Grant& grant = grants_[index];
  if (!grant.region.counted) return;
  for (size_t use = 0; use < Gate::kUses.size(); ++use) {
    const uint64_t count = layout_.gates[index].counts[use];
    const uint64_t before = std::exchange(grant.collected[use], count);
    if (count > before)
      regions_->count_accesses(grant.region.entry, Gate::kUses[use], count - before);
  }
}

}  // namespace netshm::shm
