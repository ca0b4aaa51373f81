#include "prov_shm/windows.hpp"

#include "core/os/memory_map.hpp"
#include "prov_shm/shared_file.hpp"

namespace netshm::shm {
namespace {

constexpr uint32_t kMostMissesForRequest = 4096;
// When `missed_` is full, so many new keys in a row evict the same entry. The keys in the other
// entries then stay long enough to reach their request, even if many keys are used in turn.
constexpr uint32_t kEvictionsPerEntry = 4 * kMostMissesForRequest;
// A request is repeated, since it may have been lost, or its key may have gone to another region.
constexpr uint32_t kLeastMissesForRepeat = 1024;
constexpr uint32_t kMostMissesForRepeat = 1 << 20;
// A bit of Layout::summary that stands for no ring. Like any other, it makes the peer poll fully.
constexpr uint64_t kFullPoll = 1ULL << 63;

}  // namespace

const Window* Windows::find(uint64_t key) noexcept {
  for (const Mapped& each : mapped_) {
    if (each.window.entry.key != key) continue;
    if (each.window.is_open()) return &each.window;
    drop(key);
    break;
  }
  if (setting_ != MappedFiles::none) note_miss(key);
  return nullptr;
}

Windows::Missed& Windows::entry_for(uint64_t key) {
  Missed* unused = nullptr;
  for (Missed& each : missed_) {
    if (each.until_request == 0) {
      unused = &each;
    } else if (each.key == key) {
      return each;
    }
  }
  Missed& fresh = unused ? *unused : missed_[evictions_++ / kEvictionsPerEntry % missed_.size()];
  return fresh = {key, misses_for_request_};
}

void Windows::note_miss(uint64_t key) {
  Missed& missed = entry_for(key);
  if (--missed.until_request > 0) return;
  missed.repeat_after =
      std::clamp(8 * missed.repeat_after, kLeastMissesForRepeat, kMostMissesForRepeat);
  missed.until_request = missed.repeat_after;
  if (mapped_.size() == kMostWindows) return;
  misses_for_request_ = std::min(2 * misses_for_request_, kMostMissesForRequest);
  send_control(link_.socket, {.type = ControlMessage::Type::want_window, .window = {key}});
}

/// If the bits are set already, the peer has yet to clear them, and reads the counts after that. It
/// will see ours, because Window::leave was a full fence.
void Windows::announce_access(const Window& window) noexcept {
  Layout& peer = link_.outbox.remote();
  const uint64_t bit = 1ULL << (window.gate - peer.gates.data()) % 64;
  if (peer.accessed & bit && peer.summary & kFullPoll) return;
  peer.accessed |= bit;
  peer.summary |= kFullPoll;
  link_.outbox.ring_doorbell();
}

void Windows::hear(const ControlMessage& message, const Descriptor& file) noexcept {
  using Type = ControlMessage::Type;
  succeeds([&] {
    if (message.type == Type::lifeline && !lifeline_) lifeline_.emplace(file);
    if (message.type == Type::window || message.type == Type::window_closed)
      drop(message.window.key);
    if (message.type == Type::window) take(message.window, file);
  });
}

/// An application's file is offered by its id alone. Our own application may have that file open
/// too, and would lose its locks if we took another descriptor and closed it.
void Windows::take(const WindowOffer& offer, const Descriptor& file) {
  if (setting_ == MappedFiles::none || !lifeline_ || mapped_.size() == kMostWindows) return;
  if (file) return map(offer, file);
  if (!offer.withheld || offer.file == FileId{}) return;
  if (setting_ != MappedFiles::all && overcommit_is_forbidden())
    return log::info("a peer's memfd is not mapped: without overcommit a new page could kill us");
  if (const auto own = borrow_descriptor(offer.file, offer.access & FI_REMOTE_WRITE)) {
    return *own
               ? map(offer, *own)
               : log::info("a peer's region is not mapped: we have its file open with less access");
  }
  send_control(link_.socket, {.type = ControlMessage::Type::want_window,
                              .window = {.key = offer.key, .file = offer.file}});
}

void Windows::map(const WindowOffer& offer, const Descriptor& file) {
  if (setting_ != MappedFiles::all && !cannot_shrink(file))
    return log::info("a peer's region is not mapped: its file could be truncated under us");
  const uint64_t file_size = size_of_file(file);
  if (offer.gate >= kGates || offer.ticket % Gate::kTicketStep != 0 || offer.size == 0 ||
      offer.file_offset > file_size || offer.size > file_size - offer.file_offset) {
    return log::info("a peer's region is not mapped: its file does not hold it");
  }
  const size_t page = page_size_of(file);
  const size_t lead = offer.file_offset % page;
  Mapping mapping(file, round_up(lead + offer.size, page), offer.file_offset - lead,
                  offer.access & FI_REMOTE_WRITE);
  if (id_of(file) != offer.file)
    return log::info("a peer's region is not mapped: its descriptor was closed meanwhile");
  const MrEntry entry{offer.key, static_cast<std::byte*>(mapping.data()) + lead, offer.size,
                      offer.first_address, offer.access};
  mapped_.push_back({{entry, &link_.outbox.remote().gates[offer.gate], offer.ticket,
                      lifeline_->futex(), offer.counted != 0},
                     std::move(mapping)});
  // Should this window close, its key is asked for again as if it were new.
  for (Missed& each : missed_) {
    if (each.key == offer.key) each = {};
  }
}

void Windows::drop(uint64_t key) {
  recent = nullptr;
  mapped_.remove_if([key](const Mapped& each) { return each.window.entry.key == key; });
}

void Windows::clear() {
  recent = nullptr;
  mapped_.clear();
}

}  // namespace netshm::shm
