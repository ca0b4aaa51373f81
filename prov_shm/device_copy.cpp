#include "prov_shm/device_copy.hpp"

#include "core/hmem/locator.hpp"

namespace netshm::shm {
namespace {

constexpr size_t kMostCopies = 8;  // under way at once, each on a stream of its own
constexpr size_t kMostMappings = 256;
constexpr size_t kMostLent = 4096;
// A peer that is stopped must not hold up fi_close.
constexpr Duration kUnmapPatience = 1s;

bool is_one_cuda_range(const IoList& list) {
  return list.parts().size() == 1 && hmem::is_cuda(list.place(0));
}

}  // namespace

std::optional<cuda::IpcAddress> DeviceCopy::address_of(const IoList& source) {
  const IoList filled = source.slice(0, source.size());
  return is_one_cuda_range(filled) ? cuda::ipc_address_of(filled.start()) : std::nullopt;
}

void DeviceCopy::note_lent(Link& link, const IoList& source) noexcept {
  if (lent_.size() == kMostLent) lent_.erase(lent_.begin());  // the oldest allocation
  succeeds([&] { lent_.try_emplace({cuda::inspect(source.run_at(0).data()).allocation, &link}); });
}

bool DeviceCopy::release(uint64_t allocation) {
  const Time now = Clock::now();
  bool released = true;
  for (auto next = lent_.lower_bound({allocation, nullptr});
       next != lent_.end() && next->first.first == allocation;) {
    std::optional<Time>& asked = next->second;
    const ControlMessage request{.type = ControlMessage::Type::unmap, .cookie = allocation};
    const bool waits = asked ? now - *asked < kUnmapPatience
                             : send_control(next->first.second->socket, request) == 0;
    asked = asked.value_or(now);
    next = waits ? std::next(next) : lent_.erase(next);
    released &= !waits;
  }
  return released;
}

void DeviceCopy::hear(Link& link, const ControlMessage& message) {
  const Key key{message.cookie, &link};
  if (message.type == ControlMessage::Type::unmapped) lent_.erase(key);
  if (message.type != ControlMessage::Type::unmap) return;
  cache_.erase(key);
  if (unanswered_.size() < kMostLent) unanswered_.insert(key);
}

bool DeviceCopy::answer_unmaps() {
  if (unanswered_.empty()) return false;
  if (cuda::IpcMapping::unmapping() > 0) return true;
  for (const auto& [allocation, link] : std::exchange(unanswered_, {}))
    send_control(link->socket, {.type = ControlMessage::Type::unmapped, .cookie = allocation});
  return false;
}

void DeviceCopy::forget(const Link& link) {
  const auto is_its = [&link](const auto& item) { return item.first.second == &link; };
  std::erase_if(lent_, is_its);
  std::erase_if(cache_, is_its);
  std::erase_if(unanswered_, [&link](const Key& key) { return key.second == &link; });
}

/// The driver's refusal is cached as an empty mapping. That expires even if it is used.
std::shared_ptr<cuda::IpcMapping> DeviceCopy::map(Link& link, const cuda::IpcAddress& address,
                                                  const void* target) {
  const Key key{address.allocation, &link};
  for (auto [next, end] = cache_.equal_range(key); next != end; ++next) {
    if (!next->second.mapping->serves(target)) continue;
    if (!next->second.mapping->bytes().empty()) next->second.used = Clock::now();
    return next->second.mapping;
  }
  if (cuda::IpcMapping::unmapping() >= kMostMappings)
    fail(FI_EAGAIN, "device memory is staged through the host: old mappings wait for a kernel");
  if (cache_.size() == kMostMappings) {
    cache_.erase(std::ranges::min_element(cache_, {}, [](auto& item) { return item.second.used; }));
  }
  auto mapping = std::make_shared<cuda::IpcMapping>(address.handle, target);
  cache_.emplace(key, Cached{mapping, Clock::now()});
  return mapping;
}

bool DeviceCopy::expire(Time now) {
  std::erase_if(cache_,
                [now](const auto& item) { return now - item.second.used >= kIdleLifetime; });
  return !cache_.empty();
}

bool DeviceCopy::pull(Link& link, const SingleCopySink& sink) noexcept {
  const IoList target = sink.target.slice(0, sink.expected);
  if (!is_one_cuda_range(target)) return false;
  const cuda::IpcAddress address = load<DeviceSource>(sink.descriptor.data()).address;
  succeeds([&] {
    auto mapping = map(link, address, target.start());
    const Bytes all = mapping->bytes();
    if (address.offset > all.size() || sink.expected > all.size() - address.offset) return;
    Pull& pull = pulls_[&sink];
    pull.mapping = std::move(mapping);
    pull.from = all.subspan(address.offset, sink.expected);
  });
  return pulls_.contains(&sink);
}

void DeviceCopy::look_at(Pull& pull) noexcept {
  if (!pull.stream || pull.outcome != Outcome::pending) return;
  bool done = false;
  if (!succeeds([&] { done = pull.stream->done(); })) pull.outcome = Outcome::failed;
  if (done) pull.outcome = Outcome::copied;
}

DeviceCopy::Outcome DeviceCopy::advance(const SingleCopySink& sink) noexcept {
  Pull& pull = pulls_.find(&sink)->second;
  if (!pull.stream && copying_ < kMostCopies) {
    void* to = sink.target.run_at(0).data();
    const bool started = succeeds([&] { pull.stream.emplace(to).copy_on_device(to, pull.from); });
    copying_ += pull.stream.has_value();
    if (!started) pull.outcome = Outcome::failed;
  }
  look_at(pull);
  const Outcome outcome = pull.outcome;
  if (outcome != Outcome::pending) abandon(sink);
  return outcome;
}

bool DeviceCopy::is_writing(const SingleCopySink& sink) noexcept {
  Pull& pull = pulls_.find(&sink)->second;
  look_at(pull);
  return pull.stream && pull.outcome == Outcome::pending;
}

void DeviceCopy::abandon(const SingleCopySink& sink) noexcept {
  const auto found = pulls_.find(&sink);
  copying_ -= found->second.stream.has_value();
  pulls_.erase(found);
}

}  // namespace netshm::shm
